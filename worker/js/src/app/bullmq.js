// Wraps a BullMQ `Worker`. No public event tells of an empty fetch, and `active` misses most jobs of
// a backlog, so this overrides protected methods, on that one object.
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../clock.js";
import { log } from "../log.js";
import { causeOfRedisError } from "../outages.js";
import { describe } from "../text.js";
import { ConfigError } from "../values.js";
import { HOLD_POLL_MS } from "./consumer.js";
import { handBack, lastTry, named, sparingOutages } from "./hand-back.js";

/** @import { Consumer, Register } from "./consumer.js" */
/** @typedef {any} Internals A `Worker` or a `Job`, with the members that its types keep private. */

const HOOKS = ["moveToActive", "waitForJob", "nextJobFromJobData", "processJob", "callProcessJob"];
/** In older versions `limitUntil` is a length, not a time, and they sleep for this much at most. */
const LONGEST_LIMIT_MS = 30_000;
const AFTER_ANY_LENGTH_MS = Date.UTC(2020, 0);

const watched = new WeakSet();

/**
 * @param {Internals} worker
 * @param {string | null} bootId Null if this process has no heartbeat, and so its jobs no rescue.
 * @param {Register} register
 */
export function watchWorker(worker, bootId, register) {
  if (typeof worker?.isRunning !== "function" || !worker.processFn) {
    throw new ConfigError("watch() takes a BullMQ Worker with a processor; loop() takes the rest");
  }
  if (watched.has(worker)) throw new ConfigError(`the worker of ${worker.name} is watched already`);
  const missing = HOOKS.filter((name) => typeof worker[name] !== "function");
  const consumer = register({
    queue: worker.name,
    concurrency: slotsOf(worker),
    fetchEveryS: missing.length ? null : worker.opts.drainDelay,
    bull: {
      prefix: worker.toKey(""),
      lockMs: worker.opts.lockDuration,
      mostInterruptions: mostInterruptions(worker),
    },
  });
  watched.add(worker);
  worker.once("closed", () => consumer.remove());
  consumer.stop = () => worker.close();
  const stirred = followState(worker, consumer);
  if (missing.length) {
    return log(`this BullMQ has no ${missing.join(", ")}: ${worker.name} has no fetch signal`);
  }

  const rescued = bootId !== null && heedsInterruptions(worker);
  // Its lock tokens are "ID:N", and rescue knows a job's owner by the token.
  if (rescued) worker.id = `stalldog:${bootId}:${worker.id}`;
  else if (bootId) log(`this BullMQ is too old for rescue: ${worker.name} keeps BullMQ's own stalled check`);
  consumer.sandboxes = () =>
    Object.values(worker.childPool?.retained ?? {}).map((it) => it.childProcess?.pid ?? "thread");
  wrapFetching(worker, consumer, stirred);
  wrapProcessing(worker, consumer, stirred, rescued);
  for (const id of worker.lockManager?.getTrackedJobIds() ?? []) {
    // Begun before we came. Uncounted, a full worker would look like a silent one.
    void consumer.run({ id }, () => until(() => !worker.lockManager.trackedJobs.has(id)));
  }
}

/** @param {Internals} worker */
const slotsOf = (worker) => Math.ceil(worker.concurrency ?? worker.opts.concurrency);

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
 * @param {Internals} worker
 * @param {string} name
 * @param {(original: (...values: any[]) => any, ...values: any[]) => unknown} wrapper
 */
function wrap(worker, name, wrapper) {
  worker[name] = wrapper.bind(null, worker[name].bind(worker));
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
  let begun = worker.opts.autorun;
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
    const limited = Date.now() < (isLength ? stirredAtMs + Math.min(limitUntil, LONGEST_LIMIT_MS) : limitUntil);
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
  const task = `fetching jobs of ${worker.name}`;
  let refused = false;

  wrap(worker, "moveToActive", async (moveToActive, ...values) => {
    stirred();
    const reason = consumer.heldBecause;
    if (reason) {
      consumer.pause(reason);
      worker.drained = false; // Or it would block in Redis, and use up the others' wake-up calls.
      return void (await sleep(HOLD_POLL_MS));
    }
    gate.busy++;
    try {
      const job = await moveToActive(...values);
      if (refused) consumer.link.send({ type: "problem", task, error: null });
      refused = false;
      return job;
    } catch (error) {
      // An error is an answer too, and every replica gets the same one.
      if (Object(error).name === "ReplyError" && causeOfRedisError(error) === "own") {
        refused = true;
        consumer.link.send({ type: "problem", task, error: describe(error) });
        consumer.pause("queue_error");
        await sleep(HOLD_POLL_MS); // BullMQ asks again at once.
      }
      throw error;
    } finally {
      gate.busy--;
    }
  });

  wrap(worker, "waitForJob", async (waitForJob, ...values) => {
    stirred();
    // With a delayed job ahead it would wait 10 s. One bound on its silence makes for a faster heal.
    const blockUntil = Math.min(values.pop(), Date.now() + worker.opts.drainDelay * 1000);
    const nextAt = await waitForJob(...values, blockUntil);
    // "Nothing is due yet" is a reply that no fetch follows. Infinity stands for an error.
    if (nextAt > Date.now() && nextAt < Infinity) consumer.fetched();
    return nextAt;
  });
}

/**
 * @param {Internals} worker
 * @param {Consumer} consumer
 * @param {() => void} stirred
 * @param {boolean} rescued Whether its jobs are to be claimed in the heartbeat.
 */
function wrapProcessing(worker, consumer, stirred, rescued) {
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
    if (job) {
      counted.add(job);
      gate.busy++;
    }
    return job;
  });

  wrap(worker, "processJob", async (processJob, job, token, fetchNext = () => true, ...rest) => {
    if (!counted.delete(job)) gate.busy++;
    controllers.set(job, new AbortController());
    const waiting = job.stalledCounter >= lastTryAt && !job.deferredFailure;
    const claim = { queue: worker.toKey(""), id: job.id, token, starts: job.attemptsStarted, waiting };
    const onLost = () => {
      if (!controllers.has(job)) return;
      log(`${named(job)} is no longer this process's; aborting it`);
      controllers.get(job)?.abort(new Error("the job was taken over"));
    };
    const held = rescued ? consumer.hold(claim, onLost) : null;
    if (held && waiting) suspects.set(job, held);
    try {
      return await processJob(job, token, () => !consumer.heldBecause && fetchNext(), ...rest);
    } finally {
      held?.drop();
      gate.busy--;
      stirred();
    }
  });

  wrap(worker, "callProcessJob", async (callProcessJob, job, token, signal) => {
    const controller = controllers.get(job) ?? new AbortController();
    signal?.addEventListener("abort", () => controller.abort(signal.reason));
    // Making a signal is slow, so BullMQ gives one only to a processor that takes it.
    const handler = () => callProcessJob(job, token, signal && controller.signal);
    const run = () => consumer.run(job, handler, controller).finally(() => controllers.delete(job));

    if (consumer.heldBecause) return handBack(job, token); // It shut during the fetch.
    const attempt = () => sparingOutages(consumer, job, token, run);
    const held = suspects.get(job);
    return held ? lastTry(consumer, job, token, held, attempt) : attempt();
  });
}
