// Wraps a Bull 4 `Queue`. Each slot is a loop of its own, and all of them wait on one connection.
// They take and finish their jobs on another, which Bull also polls for delayed jobs.
import { setTimeout as sleep } from "node:timers/promises";
import { log } from "../log.js";
import { prefixOf, replyFrom, serverOf } from "./connection.js";
import { HOLD_POLL_MS } from "./consumer.js";
import { whyNoSignal } from "./no-signal.js";
import { followResume } from "./resume.js";
import { followPool } from "./sandboxes.js";
import { wrap } from "./wrap.js";

/** @import { Internals } from "./adapters.js" */
/** @import { Consumer, Register } from "./consumer.js" */

const HOOKS = ["getNextJob", "nextJobFromJobData", "updateDelayTimer", "processJob"];
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** What BullMQ gets by default. A back-off strategy of the app's runs in this time too. */
const STORING_S = 15;

/** @type {WeakMap<object, Set<Consumer>>} An app may give many queues one client. Their waits then take turns. */
const waitingOn = new WeakMap();

/**
 * @param {Internals} queue
 * @param {import("./link.js").Link} _link
 * @param {Register} register
 */
export function watchQueue(queue, _link, register) {
  const missing = HOOKS.filter((name) => typeof queue[name] !== "function");
  const { drainDelay, guardInterval } = queue.settings;
  const noSignal = whyNoSignal({ name: "Bull", least: 4 }, missing, drainDelay);
  const consumer = register({
    queue: queue.name,
    concurrency: slotsOf(queue),
    fetchEveryS: noSignal ? null : Number(drainDelay),
    noSignal,
    jobsUnseen: missing.length > 0,
    pollEveryS: guardInterval / 1000,
    bull: { library: "bull", prefix: prefixOf(queue, queue.client), server: serverOf(queue.client), rescue: null },
  });
  consumer.followClose(queue, "close");
  consumer.stop = () => queue.close();
  consumer.sandboxes = () => Object.keys(queue.childPool?.retained ?? {}).map(Number);
  followState(queue, consumer);
  if (noSignal) log(`${queue.name} has no fetch signal: ${noSignal}`);
  if (missing.length) return;
  wrapFetching(queue, consumer);
  wrapHandlers(queue, consumer);
}

/**
 * Each call of `process` adds its loops, and any of them takes a job of any name.
 * @param {Internals} queue
 */
const slotsOf = (queue) => Math.max(1, Object.keys(queue.processing).length);

/**
 * @param {Internals} queue
 * @param {Consumer} consumer
 */
function followState(queue, consumer) {
  let slots = slotsOf(queue);
  const resumeIsIgnored = followResume(queue, () => Boolean(queue.paused), ([isLocal]) => Boolean(isLocal));
  consumer.standing = () => {
    if (queue.paused) return { waitsOn: resumeIsIgnored() ? "the end of a pause that resume() did not end" : "a call of resume()" };
    if (!queue._initializingProcess) return { waitsOn: "a call of process()" };
    if (consumer.inFlight >= slots) return { waitsOn: "the end of a job" };
    const waits = queue.drained && queue.bclientInitialized && queue.client.status === "ready";
    return { waitsOn: replyFrom(waits ? queue.bclient : queue.client) };
  };
  consumer.onTick = () => {
    if (queue.closing) consumer.isClosing(queue.closing);
    if (slots !== slotsOf(queue)) consumer.change(true, (slots = slotsOf(queue)));
    // `process(0, ...)` only names a handler. The stalled check begins together with the loops.
    const hasNoLoop = queue.moveUnlockedJobsToWaitInterval && !Object.keys(queue.processing).length;
    const unused = !queue._initializingProcess || hasNoLoop;
    const reason = (queue.closing && "closing") || (queue.paused && !resumeIsIgnored() && "operator") || (unused && "not_started");
    if (reason) consumer.pause(reason);
  };
}

/**
 * @param {Internals} queue
 * @param {Consumer} consumer
 */
function wrapFetching(queue, consumer) {
  const { steps } = consumer;
  queue.once("close", () => queue.bclientInitialized && waitingOn.get(queue.bclient)?.delete(consumer));
  wrap(queue, "getNextJob", async (getNextJob, ...values) => {
    for (let reason; !queue.closing && (reason = consumer.heldBecause); await sleep(HOLD_POLL_MS)) {
      consumer.pause(reason);
      if (queue.paused) return;
    }
    const sharers = waitingOn.get(queue.bclient) ?? new Set();
    waitingOn.set(queue.bclient, sharers.add(consumer));
    try {
      const waits = queue.drained;
      const job = await getNextJob(...values);
      if (waits) for (const sharer of sharers) sharer.fetched();
      consumer.answered();
      return job;
    } catch (error) {
      consumer.refused(error, queue.settings.retryProcessDelay);
      throw error;
    }
  });

  // A completion fetches too.
  wrap(queue, "nextJobFromJobData", (nextJobFromJobData, stored, id) => {
    consumer.fetched();
    consumer.polled();
    const job = nextJobFromJobData(stored, id);
    if (!stored) return job;
    const taken = { id, name: stored.name };
    if (!queue.handlers[taken.name] && !queue.handlers["*"]) {
      consumer.failed(taken, `Missing process handler for job type ${taken.name}`);
    }
    if (!(job instanceof Promise)) return job;
    const step = steps.open("scheduling", taken);
    return job.finally(() => steps.close(step));
  });

  // This poll goes on while it is full or paused. With a slot free, its silence is found sooner.
  const { guardInterval, drainDelay } = queue.settings;
  /** @type {import("./steps.js").Step | undefined} */
  let nextPoll;
  const onPoll = () => {
    consumer.polled();
    steps.close(nextPoll);
    nextPoll = steps.open("polling", {}, Math.max(guardInterval / 1000, Number(drainDelay) || 0) + 1);
  };
  wrap(queue, "updateDelayTimer", (updateDelayTimer) => Promise.resolve(updateDelayTimer()).finally(onPoll));
}

/**
 * A slot is counted by its handler. `processJob` also waits for Redis, and on a dead connection its
 * slot would pass for busy.
 * @param {Internals} queue
 * @param {Consumer} consumer
 */
function wrapHandlers(queue, consumer) {
  const { steps, gate } = consumer;
  /** @type {import("./consumer.js").Run[]} Those of the jobs that began before we came. */
  const earlier = [];
  const seen = new WeakSet();
  /** @type {Map<object, import("./steps.js").Step | null>} Of each job in `processJob`. None while it runs. */
  const stepOf = new Map();
  wrap(queue, "processJob", (processJob, job, ...rest) => {
    if (!job) return processJob(job, ...rest);
    const done = () => {
      steps.close(stepOf.get(job));
      stepOf.delete(job);
    };
    stepOf.set(job, null);
    try {
      return processJob(job, ...rest).finally(done);
    } catch (error) {
      done();
      throw error;
    }
  });

  /** @type {(handler: Function) => (job: Internals) => unknown} */
  const counting = (handler) => (job) => {
    const timeoutMs = Number(job.opts?.timeout) || null;
    const run = consumer.begin(job, handler, timeoutMs && timeoutMs / 1000);
    /** @type {(finished: boolean, error?: unknown) => void} */
    const end = (finished, error) => {
      if (run.ended) return;
      clearTimeout(timer);
      consumer.end(run, finished);
      if (!finished) consumer.failed(job, error);
      if (stepOf.has(job)) stepOf.set(job, steps.open("storing", job, STORING_S));
      if (consumer.heldBecause) wrap(job, "moveToCompleted", (move, result, ignoreLock) => move(result, ignoreLock, true));
    };
    // At its timeout Bull fails the job and fills the slot again, though the handler runs on.
    const timeOut = () => end(false, { name: "TimeoutError", message: `it ran for over ${timeoutMs} ms` });
    const timer = timeoutMs ? setTimeout(timeOut, Math.min(timeoutMs, LONGEST_TIMER_MS)).unref() : undefined;
    if (earlier.length) seen.add(job);
    try {
      const running = consumer.call(run, () => handler(job)); // Bull hands this very promise to the app, which may cancel it.
      Promise.resolve(running).then(() => end(true), (error) => end(false, error));
      return running;
    } catch (error) {
      end(false, error);
      throw error;
    }
  };

  const wrapped = new Set();
  const wrapNew = () => {
    followPool(queue.childPool, gate);
    for (const name of Object.keys(queue.handlers)) {
      if (!wrapped.has(name)) queue.handlers[name] = counting(queue.handlers[name]);
      wrapped.add(name);
    }
  };
  wrapNew();
  wrap(queue, "setHandler", (setHandler, ...values) => (setHandler(...values), wrapNew()));

  // Jobs begun before we came each have a timer for their lock. Uncounted, they would look like silence.
  const timers = Object.values(queue.timers?.timers ?? {}).filter((timer) => timer.name === "lockExtender");
  earlier.push(...timers.map(() => consumer.begin({ id: "unknown" })));
  if (!earlier.length) return;
  const endOne = () => earlier.splice(0, 1).forEach((run) => consumer.end(run));
  for (const event of ["completed", "failed"]) queue.on(event, (/** @type {Internals} */ job) => seen.has(job) || endOne());
  // One whose outcome cannot be stored has no event.
  void Promise.allSettled(Object.values(queue.processing)).then(() => earlier.splice(0).forEach((run) => consumer.end(run)));
}
