// Wraps a Bull 4 `Queue`. Each slot is a loop of its own, and all of them wait on one connection.
// They take and finish their jobs on another, which Bull also polls for delayed jobs.
import { setTimeout as sleep } from "node:timers/promises";
import { log } from "../log.js";
import { prefixOf, serverOf } from "./connection.js";
import { HOLD_POLL_MS } from "./consumer.js";
import { wrap } from "./wrap.js";

/** @import { Internals } from "./adapters.js" */
/** @import { Consumer, Register } from "./consumer.js" */

const HOOKS = ["getNextJob", "nextJobFromJobData", "updateDelayTimer"];
const LONGEST_TIMER_MS = 2 ** 31 - 1;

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
  const consumer = register({
    queue: queue.name,
    concurrency: slotsOf(queue),
    // With 0 it waits without end, and so an idle queue never replies.
    fetchEveryS: missing.length || !(drainDelay > 0) ? null : Number(drainDelay),
    pollEveryS: guardInterval / 1000,
    bull: { library: "bull", prefix: prefixOf(queue, queue.client), server: serverOf(queue.client), rescue: null },
  });
  queue.once("close", () => consumer.remove());
  consumer.stop = () => queue.close();
  consumer.sandboxes = () => Object.keys(queue.childPool?.retained ?? {}).map(Number);
  followState(queue, consumer);
  if (missing.length) return log(`this Bull has no ${missing.join(", ")}: ${queue.name} has no fetch signal`);
  if (!(drainDelay > 0)) log(`its drainDelay is ${drainDelay}: ${queue.name} has no fetch signal`);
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
  consumer.onTick = () => {
    if (slots !== slotsOf(queue)) consumer.change(true, (slots = slotsOf(queue)));
    // `process(0, ...)` only names a handler. The stalled check begins together with the loops.
    const hasNoLoop = queue.moveUnlockedJobsToWaitInterval && !Object.keys(queue.processing).length;
    const unused = !queue._initializingProcess || hasNoLoop;
    const reason = (queue.closing && "closing") || (queue.paused && "operator") || (unused && "not_started");
    if (reason) consumer.pause(reason);
  };
}

/**
 * @param {Internals} queue
 * @param {Consumer} consumer
 */
function wrapFetching(queue, consumer) {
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
  wrap(queue, "nextJobFromJobData", (nextJobFromJobData, ...values) => {
    consumer.fetched();
    consumer.polled();
    return nextJobFromJobData(...values);
  });

  wrap(queue, "updateDelayTimer", (updateDelayTimer) => Promise.resolve(updateDelayTimer()).finally(() => consumer.polled()));
}

/**
 * Not `processJob`, which also waits for Redis: on a dead connection its slot would pass for busy.
 * @param {Internals} queue
 * @param {Consumer} consumer
 */
function wrapHandlers(queue, consumer) {
  const seen = new WeakSet();
  /** @type {(handler: Function) => (job: Internals) => unknown} */
  const counting = (handler) => (job) => {
    const timeoutMs = Number(job.opts?.timeout) || null;
    const end = consumer.begin(job, timeoutMs && timeoutMs / 1000);
    // At its timeout Bull fails the job and fills the slot again, though the handler runs on.
    const timer = timeoutMs ? setTimeout(end, Math.min(timeoutMs, LONGEST_TIMER_MS)).unref() : undefined;
    const finish = () => {
      clearTimeout(timer);
      end();
      if (consumer.heldBecause) wrap(job, "moveToCompleted", (move, result, ignoreLock) => move(result, ignoreLock, true));
    };
    seen.add(job);
    try {
      const running = handler(job); // Bull hands this very promise to the app, which may cancel it.
      Promise.resolve(running).then(finish, finish);
      return running;
    } catch (error) {
      finish();
      throw error;
    }
  };

  const wrapped = new Set();
  const wrapNew = () => {
    for (const name of Object.keys(queue.handlers)) {
      if (!wrapped.has(name)) queue.handlers[name] = counting(queue.handlers[name]);
      wrapped.add(name);
    }
  };
  wrapNew();
  wrap(queue, "setHandler", (setHandler, ...values) => (setHandler(...values), wrapNew()));

  // Jobs begun before we came each have a timer for their lock. Uncounted, they would look like silence.
  const timers = Object.values(queue.timers?.timers ?? {}).filter((timer) => timer.name === "lockExtender");
  const earlier = timers.map(() => consumer.begin({ id: "unknown" }));
  for (const event of earlier.length ? ["completed", "failed"] : []) {
    queue.on(event, (/** @type {Internals} */ job) => seen.has(job) || earlier.pop()?.());
  }
}
