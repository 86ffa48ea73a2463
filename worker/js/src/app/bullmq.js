// Wraps a BullMQ `Worker`. No public event tells of an empty fetch, and `active` misses most jobs of
// a backlog, so this overrides protected methods, on that one object.
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../clock.js";
import { log } from "../log.js";
import { prefixOf, replyFrom, serverOf } from "./connection.js";
import { HOLD_POLL_MS } from "./consumer.js";
import { handBack, lastTry, named, sparingOutages, steers } from "./hand-back.js";
import { whyNoSignal } from "./no-signal.js";
import { followResume } from "./resume.js";
import { followPool, pidOf } from "./sandboxes.js";
import { wrap } from "./wrap.js";

/** @import { Internals } from "./adapters.js" */
/** @import { Consumer, Register } from "./consumer.js" */
/**
 * @typedef {object} Loop What its main loop is at.
 * @property {number} asking The fetches that have no answer yet.
 * @property {number} waiting The same of its waits for a job.
 * @property {() => void} stirred Call it when the loop has reason to look at its slots.
 */
/**
 * @typedef {object} Stay That of a job in `processJob`. All but its step are for a gate that `holds`.
 * @property {import("./steps.js").Step | null} step None until its handler has ended.
 * @property {AbortController | null} controller Until its handler has returned.
 * @property {ReturnType<Consumer["hold"]> | null} held Its claim, if it has one.
 * @property {boolean} suspect It is on its last try.
 */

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
  const client = clientOf(worker, "connection");
  const [prefix, server] = [prefixOf(worker, client), serverOf(client)];
  const { drainDelay, lockDuration } = worker.opts;
  const version = connectionOf(worker, "connection")?.packageVersion;
  const noSignal = whyNoSignal({ name: "BullMQ", least: 3, version }, missing, drainDelay);
  const consumer = register({
    queue: worker.name,
    concurrency: slotsOf(worker),
    fetchEveryS: noSignal ? null : drainDelay,
    noSignal,
    jobsUnseen: missing.length > 0,
    bull: {
      library: "bullmq",
      prefix,
      server,
      rescue: { lockMs: lockDuration, mostInterruptions: mostInterruptions(worker) },
    },
  });
  consumer.followClose(worker, "closed");
  consumer.stop = () => worker.close();
  const loop = followState(worker, consumer);
  if (noSignal) log(`${worker.name} has no fetch signal: ${noSignal}`);
  if (missing.length) return;

  const { holds } = consumer.gate;
  const rescued = holds && heedsInterruptions(worker);
  // Its lock tokens are "ID:N", and rescue knows a job's owner by the token.
  if (rescued) link.withBootId((bootId) => (worker.id = `stalldog:${bootId}:${worker.id}`));
  else if (holds) log(`this BullMQ is too old for rescue: ${worker.name} keeps BullMQ's own stalled check`);
  consumer.sandboxes = () => Object.values(worker.childPool?.retained ?? {}).map((child) => pidOf(child) ?? "thread");
  followPool(worker.childPool, consumer.gate);
  wrapFetching(worker, consumer, loop);
  wrapProcessing(worker, consumer, loop, rescued ? prefix : null);
  for (const id of worker.lockManager?.getTrackedJobIds() ?? []) {
    // Begun before we came. Uncounted, a full worker would look like a silent one.
    const run = consumer.begin({ id }, worker.processFn);
    void until(() => !worker.lockManager.trackedJobs.has(id)).then(() => consumer.end(run));
  }
}

/** @type {(worker: Internals, connection: string) => Internals} */
const connectionOf = (worker, connection) => worker[connection] ?? worker.backend?.[connection];

/** @type {(worker: Internals, connection: string) => Internals} */
const clientOf = (worker, connection) => connectionOf(worker, connection)?._client;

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
 * @returns {Loop}
 */
function followState(worker, consumer) {
  let slots = slotsOf(worker);
  let stirredAtMs = Date.now();
  let begun = worker.opts.autorun || worker.isRunning();
  let running = true;
  // BullMQ's loop may notice a resume, a new slot or the end of a rate limit only when a job ends.
  let unaware = false;
  const resumeIsIgnored = followResume(worker, () => worker.isPaused());
  const loop = {
    asking: 0,
    waiting: 0,
    stirred() {
      unaware = false;
      stirredAtMs = Date.now();
    },
  };
  // One that fails at once is over before the next tick.
  if (!begun) wrap(worker, "run", (run, ...values) => ((begun = true), run(...values)));

  const isLength = () => worker.limitUntil > 0 && worker.limitUntil < AFTER_ANY_LENGTH_MS;
  /** Until the time that Redis gave. A fetch that is under way does not wait for that. */
  const isLimited = () => !loop.asking && Date.now() < (isLength() ? stirredAtMs : 0) + worker.limitUntil;

  consumer.onTick = () => {
    begun ||= worker.isRunning();
    const paused = worker.isPaused() && !resumeIsIgnored();
    const idle = (worker.closing && "closing") || (paused && "operator") || (!begun && "not_started");
    const resized = slots !== slotsOf(worker);
    // With a resume ignored it is judged by its silence, which leaves the app time to try again.
    const runs = Boolean(idle || worker.isPaused() || worker.isRunning());
    if (resized || running !== runs) consumer.change((running = runs), (slots = slotsOf(worker)));
    const limited = isLimited();
    if (worker.closing) consumer.isClosing(worker.closing, limited);
    unaware = consumer.inFlight > 0 && Boolean(unaware || idle || resized || limited || isLength());
    const reason = idle || (slots < 1 && "no_slots") || (limited && "rate_limit") || (unaware && "waiting_for_a_job_to_end");
    if (reason) consumer.pause(reason);
  };

  const waitsOn = () => {
    if (worker.isPaused()) return resumeIsIgnored() ? "the end of a pause that resume() did not end" : "a call of resume()";
    if (!worker.isRunning()) return "a call of run()";
    if (loop.asking || loop.waiting) return replyFrom(clientOf(worker, loop.asking ? "connection" : "blockingConnection"));
    if (worker.limitUntil) return "the end of a rate limit";
    const client = clientOf(worker, "connection");
    return consumer.inFlight ? "the end of a job" : client?.status === "ready" ? null : replyFrom(client);
  };
  consumer.standing = () => ({ waitsOn: waitsOn() });
  return loop;
}

/**
 * @param {Internals} worker
 * @param {Consumer} consumer
 * @param {Loop} loop
 */
function wrapFetching(worker, consumer, loop) {
  const { gate } = consumer;
  const { drainDelay, runRetryDelay } = worker.opts;
  // Before version 5 the wait itself takes a job, which must then be claimed.
  let taken = 0;

  wrap(worker, "moveToActive", async (moveToActive, ...values) => {
    loop.stirred();
    const reason = taken ? null : consumer.heldBecause;
    taken = Math.max(0, taken - 1);
    if (reason) {
      consumer.pause(reason);
      worker.drained = false; // Or it would block in Redis, and use up the others' wake-up calls.
      return void (await sleep(HOLD_POLL_MS));
    }
    gate.busy++;
    loop.asking++;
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
      loop.asking--;
    }
  });

  wrap(worker, "waitForJob", async (waitForJob, ...values) => {
    loop.stirred();
    loop.waiting++;
    try {
      return await waitBriefly(waitForJob, values);
    } finally {
      loop.waiting--;
    }
  });

  /**
   * With a delayed job ahead it would wait 10 s or more. One bound on its silence makes for a faster heal.
   * @type {(waitForJob: Function, values: any[]) => Promise<unknown>}
   */
  async function waitBriefly(waitForJob, values) {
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
  }
}

/**
 * @param {Internals} worker
 * @param {Consumer} consumer
 * @param {Loop} loop
 * @param {string | null} prefix That of its keys, if its jobs are to be claimed in the heartbeat.
 */
function wrapProcessing(worker, consumer, { stirred }, prefix) {
  const { gate, steps } = consumer;
  /** After an error of its connection BullMQ rests this long, and then tries the same step again. */
  const retryS = (worker.opts.runRetryDelay ?? 0) / 1000;
  /** @type {Map<object, Stay>} Of each job in `processJob`. */
  const stays = new Map();
  /** @type {WeakSet<object>} */
  const counted = new WeakSet();
  const lastTryAt = Math.max(1, mostInterruptions(worker) - 1);

  // Every reply passes here: to a fetch, and to a completion, which fetches too.
  wrap(worker, "nextJobFromJobData", async (nextJobFromJobData, ...values) => {
    consumer.fetched();
    const taken = values[0] ? { id: values[1], name: values[0].name } : null;
    const step = taken && steps.open("scheduling", taken, retryS);
    let job;
    try {
      job = await nextJobFromJobData(...values);
    } catch (error) {
      if (taken && error instanceof SyntaxError) consumer.failed(taken, "the job cannot be decoded");
      throw error;
    } finally {
      steps.close(step);
    }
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
    // One that is doomed goes straight to the storing of its failure.
    const step = job?.deferredFailure ? steps.open("storing", job, retryS) : null;
    /** @type {Stay} */
    const stay = { step, controller: null, held: null, suspect: false };
    const holds = job && gate.holds;
    stays.set(job, stay);
    try {
      if (holds && !counted.delete(job)) gate.busy++;
      if (holds) claim(job, token, stay);
      return await processJob(job, token, mayFetch, ...rest);
    } finally {
      stay.held?.drop();
      if (holds) gate.busy--;
      steps.close(stay.step);
      stays.delete(job);
      stirred();
    }
  });

  /** @type {(job: Internals, token: string, stay: Stay) => void} */
  function claim(job, token, stay) {
    stay.controller = new AbortController();
    if (!prefix) return;
    stay.suspect = job.stalledCounter >= lastTryAt && !job.deferredFailure;
    stay.held = consumer.hold({ queue: prefix, id: job.id, token, starts: job.attemptsStarted, waiting: stay.suspect }, () => {
      if (!stay.controller) return;
      log(`${named(job)} is no longer this process's; aborting it`);
      stay.controller.abort(new Error("the job was taken over"));
    });
  }

  wrap(worker, "callProcessJob", async (callProcessJob, job, token, signal) => {
    const stay = stays.get(job);
    steps.close(stay?.step); // A version that does not heed the doom runs the job.
    const controller = gate.holds ? (stay?.controller ?? new AbortController()) : null;
    try {
      if (controller) return await callHeld(callProcessJob, job, token, signal, controller, stay);
      return await consumer.run(job, worker.processFn, () => callProcessJob(job, token, signal));
    } catch (error) {
      const { aborted, reason } = controller?.signal ?? signal ?? {};
      const cancelled = aborted && reason?.name !== "TimeoutError";
      if (!cancelled && !steers(error)) consumer.failed(job, error);
      throw error;
    } finally {
      if (stay && stays.get(job) === stay) stay.step = steps.open("storing", job, retryS);
    }
  });

  /** @type {(callProcessJob: Function, job: Internals, token: string, signal: AbortSignal | undefined, controller: AbortController, stay?: Stay) => Promise<unknown>} */
  function callHeld(callProcessJob, job, token, signal, controller, stay) {
    signal?.addEventListener("abort", () => controller.abort(signal.reason));
    // Making a signal is slow, so BullMQ gives one only to a processor that takes it.
    const handler = () => callProcessJob(job, token, signal && controller.signal);
    const run = async () => {
      try {
        return await consumer.run(job, worker.processFn, handler, controller);
      } finally {
        if (stay) stay.controller = null;
      }
    };

    if (!hasMarkers(worker)) return run(); // It has counted the attempt already.
    if (consumer.heldBecause) return handBack(job, token); // It shut during the fetch.
    const attempt = () => sparingOutages(consumer, job, token, run);
    return stay?.held && stay.suspect ? lastTry(consumer, job, token, stay.held, attempt) : attempt();
  }
}
