// Wraps a BullMQ `Worker`. No public event tells of an empty fetch, and `active` misses most jobs of
// a backlog, so this overrides protected methods, on that one object.
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../clock.js";
import { log } from "../log.js";
import { prefixOf, serverOf } from "./connection.js";
import { HOLD_POLL_MS } from "./consumer.js";
import { handBack, lastTry, named, sparingOutages } from "./hand-back.js";
import { wrap } from "./wrap.js";

/** @import { Internals } from "./adapters.js" */
/** @import { Consumer, Register } from "./consumer.js" */

const HOOKS = ["moveToActive", "waitForJob", "nextJobFromJobData", "processJob", "callProcessJob"];
/** In older versions `limitUntil` is a length, not a time. */
const AFTER_ANY_LENGTH_MS = Date.UTC(2020, 0);

/**
 * @param {Internals} worker
 * @param {import("./link.js").Link} link
 * @param {Register} register
 */
export function watchWorker(worker, link, register) {
  const missing = HOOKS.filter((name) => typeof worker[name] !== "function");
  const client = (worker.connection ?? worker.backend?.connection)?._client;
  const [prefix, server] = [prefixOf(worker, client), serverOf(client)];
  const { drainDelay, lockDuration } = worker.opts;
  const consumer = register({
    queue: worker.name,
    concurrency: slotsOf(worker),
    fetchEveryS: missing.length || !(drainDelay > 0) ? null : drainDelay,
    bull: {
      library: "bullmq",
      prefix,
      server,
      rescue: { lockMs: lockDuration, mostInterruptions: mostInterruptions(worker) },
    },
  });
  worker.once("closed", () => consumer.remove());
  consumer.stop = () => worker.close();
  const stirred = followState(worker, consumer);
  if (missing.length) {
    return log(`this BullMQ has no ${missing.join(", ")}: ${worker.name} has no fetch signal`);
  }

  const { holds } = consumer.gate;
  const rescued = holds && heedsInterruptions(worker);
  // Its lock tokens are "ID:N", and rescue knows a job's owner by the token.
  if (rescued) link.withBootId((bootId) => (worker.id = `stalldog:${bootId}:${worker.id}`));
  else if (holds) log(`this BullMQ is too old for rescue: ${worker.name} keeps BullMQ's own stalled check`);
  consumer.sandboxes = () =>
    Object.values(worker.childPool?.retained ?? {}).map((it) => (it.spawnfile ? it : it.childProcess)?.pid ?? "thread");
  wrapFetching(worker, consumer, stirred);
  wrapProcessing(worker, consumer, stirred, rescued ? prefix : null);
  for (const id of worker.lockManager?.getTrackedJobIds() ?? []) {
    // Begun before we came. Uncounted, a full worker would look like a silent one.
    void consumer.run({ id }, () => until(() => !worker.lockManager.trackedJobs.has(id)));
  }
}

/** @param {Internals} worker */
const slotsOf = (worker) => Math.ceil(worker.concurrency ?? worker.opts.concurrency);

/** @type {(worker: Internals) => boolean} From version 5 on. */
const hasMarkers = (worker) => Boolean(worker.keys?.marker);

/** @param {Internals} worker */
const mostInterruptions = (worker) =>
  Math.min(Math.floor(worker.opts.maxStalledCount ?? 1) + 1, 2 ** 31);

/**
 * Does it read the fields in which a rescuer counts a job's interruptions, and dooms it at the last?
 * If not, a rescued job that kills its process would run without end.
 * @param {Internals} worker
 */
function heedsInterruptions(worker) {
  try {
    const stored = { data: "{}", opts: "{}", stc: "1", defa: "doom" };
    const decoded = { stalledCounter: 1, deferredFailure: "doom" }; // Version 6 takes these.
    const job = worker.createJob({ ...stored, ...decoded }, "0");
    return job.stalledCounter === 1 && job.deferredFailure === "doom";
  } catch {
    return false;
  }
}

/**
 * Report at each tick what the app has done to the worker.
 * @param {Internals} worker
 * @param {Consumer} consumer
 * @returns {() => void} Call it when the worker's loop has reason to look at its slots.
 */
function followState(worker, consumer) {
  let slots = slotsOf(worker);
  let stirredAtMs = Date.now();
  let begun = worker.opts.autorun || worker.isRunning();
  let running = true;
  // BullMQ's loop notices a resume or a new slot only when one of its jobs ends.
  let unaware = false;

  consumer.onTick = () => {
    begun ||= worker.isRunning();
    const idle =
      (worker.closing && "closing") || (worker.isPaused() && "operator") || (!begun && "not_started");
    const resized = slots !== slotsOf(worker);
    if (resized || running !== Boolean(idle || worker.isRunning())) {
      [running, slots] = [Boolean(idle || worker.isRunning()), slotsOf(worker)];
      consumer.change(running, slots);
    }
    const { limitUntil } = worker;
    const isLength = limitUntil > 0 && limitUntil < AFTER_ANY_LENGTH_MS;
    const limited = Date.now() < (isLength ? stirredAtMs + limitUntil : limitUntil);
    unaware = consumer.inFlight > 0 && Boolean(unaware || idle || resized || isLength);
    const reason = idle || (limited && "rate_limit") || (unaware && "waiting_for_a_job_to_end");
    if (reason) consumer.pause(reason);
  };
  return () => {
    unaware = false;
    stirredAtMs = Date.now();
  };
}

/**
 * @param {Internals} worker
 * @param {Consumer} consumer
 * @param {() => void} stirred
 */
function wrapFetching(worker, consumer, stirred) {
  const { gate } = consumer;
  const { drainDelay, runRetryDelay } = worker.opts;
  // Before version 5 the wait itself takes a job, which must then be claimed.
  let taken = 0;

  wrap(worker, "moveToActive", async (moveToActive, ...values) => {
    stirred();
    const reason = taken ? null : consumer.heldBecause;
    taken = Math.max(0, taken - 1);
    if (reason) {
      consumer.pause(reason);
      worker.drained = false; // Or it would block in Redis, and use up the others' wake-up calls.
      return void (await sleep(HOLD_POLL_MS));
    }
    gate.busy++;
    try {
      const job = await moveToActive(...values);
      consumer.answered();
      return job;
    } catch (error) {
      // The newer versions ask again at once.
      const refused = consumer.refused(error, worker.mainLoop ? 0 : runRetryDelay);
      if (refused && gate.holds) await sleep(HOLD_POLL_MS);
      throw error;
    } finally {
      gate.busy--;
    }
  });

  // With a delayed job ahead it would wait 10 s or more. One bound on its silence makes for a faster heal.
  wrap(worker, "waitForJob", async (waitForJob, ...values) => {
    stirred();
    const latest = drainDelay > 0 ? Date.now() + drainDelay * 1000 : Infinity;
    if (hasMarkers(worker)) {
      const blockUntil = Math.min(values.pop(), latest);
      const nextAt = await waitForJob(...values, blockUntil);
      // "Nothing is due yet" is a reply that no fetch follows. Infinity stands for an error.
      if (nextAt > Date.now() && nextAt < Infinity) consumer.fetched();
      return nextAt;
    }
    if (worker.blockUntil > latest) worker.blockUntil = latest;
    if (worker.blockTimeout > latest - Date.now()) worker.blockTimeout = latest - Date.now();
    const id = await waitForJob(...values);
    if (id) taken++;
    return id;
  });
}

/**
 * @param {Internals} worker
 * @param {Consumer} consumer
 * @param {() => void} stirred
 * @param {string | null} prefix That of its keys, if its jobs are to be claimed in the heartbeat.
 */
function wrapProcessing(worker, consumer, stirred, prefix) {
  const { gate } = consumer;
  /** @type {WeakSet<object>} */
  const counted = new WeakSet();
  /** @type {WeakMap<object, AbortController>} Of each job whose handler has not returned. */
  const controllers = new WeakMap();
  /** @type {WeakMap<object, ReturnType<Consumer["hold"]>>} Of each job that is on its last try. */
  const suspects = new WeakMap();
  const lastTryAt = Math.max(1, mostInterruptions(worker) - 1);

  // Every reply passes here: to a fetch, and to a completion, which fetches too.
  wrap(worker, "nextJobFromJobData", async (nextJobFromJobData, ...values) => {
    consumer.fetched();
    const job = await nextJobFromJobData(...values);
    if (consumer.heldBecause && !hasMarkers(worker)) worker.drained = false; // Or it would wait, and so take a job.
    if (job && gate.holds) {
      counted.add(job);
      gate.busy++;
    }
    return job;
  });

  wrap(worker, "processJob", async (processJob, job, token, fetchNext, ...rest) => {
    const mayFetch = () => !consumer.heldBecause && (fetchNext?.() ?? true);
    // The oldest versions do not ask.
    if (job && !fetchNext) wrap(job, "moveToCompleted", (move, result, key, fetch) => move(result, key, fetch && mayFetch()));
    if (!gate.holds) return processJob(job, token, mayFetch, ...rest).finally(stirred);
    if (!counted.delete(job)) gate.busy++;
    controllers.set(job, new AbortController());
    const waiting = job.stalledCounter >= lastTryAt && !job.deferredFailure;
    const claim = { queue: prefix ?? "", id: job.id, token, starts: job.attemptsStarted, waiting };
    const onLost = () => {
      if (!controllers.has(job)) return;
      log(`${named(job)} is no longer this process's; aborting it`);
      controllers.get(job)?.abort(new Error("the job was taken over"));
    };
    const held = prefix ? consumer.hold(claim, onLost) : null;
    if (held && waiting) suspects.set(job, held);
    try {
      return await processJob(job, token, mayFetch, ...rest);
    } finally {
      held?.drop();
      gate.busy--;
      stirred();
    }
  });

  wrap(worker, "callProcessJob", async (callProcessJob, job, token, signal) => {
    if (!gate.holds) return consumer.run(job, () => callProcessJob(job, token, signal));
    const controller = controllers.get(job) ?? new AbortController();
    signal?.addEventListener("abort", () => controller.abort(signal.reason));
    // Making a signal is slow, so BullMQ gives one only to a processor that takes it.
    const handler = () => callProcessJob(job, token, signal && controller.signal);
    const run = () => consumer.run(job, handler, controller).finally(() => controllers.delete(job));

    if (!hasMarkers(worker)) return run(); // It has counted the attempt already.
    if (consumer.heldBecause) return handBack(job, token); // It shut during the fetch.
    const attempt = () => sparingOutages(consumer, job, token, run);
    const held = suspects.get(job);
    return held ? lastTry(consumer, job, token, held, attempt) : attempt();
  });
}
