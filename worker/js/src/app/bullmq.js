// Wraps a BullMQ `Worker`. No public event tells of an empty fetch, and `active` misses most jobs of
// a backlog, so this overrides protected methods, on that one object.
import { setTimeout as sleep } from "node:timers/promises";
import { realS, until } from "../clock.js";
import { clean, log } from "../log.js";
import { ConfigError } from "../settings.js";
import { HOLD_POLL_MS } from "./consumer.js";

/** @import { Consumer, Register } from "./consumer.js" */
/** @typedef {any} Internals A `Worker` or a `Job`, with the members that its types keep private. */

const HOOKS = ["moveToActive", "waitForJob", "nextJobFromJobData", "processJob", "callProcessJob"];
/** Thrown by a handler to steer its job. They are not failures. */
const STEERING = ["DelayedError", "WaitingError", "WaitingChildrenError"];
const RATE_LIMITED = "bullmq:rateLimitExceeded";
/** As in common.lua. */
const MAX_INTERRUPTIONS = 3;

const watched = new WeakSet();

/**
 * @param {Internals} worker
 * @param {string} bootId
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
    concurrency: Math.ceil(worker.concurrency ?? worker.opts.concurrency),
    fetchEveryS: missing.length ? null : worker.opts.drainDelay,
    bull: { prefix: worker.toKey(""), lockMs: worker.opts.lockDuration },
  });
  watched.add(worker);
  worker.once("closed", () => consumer.remove());
  consumer.stop = () => worker.close();
  const stirred = followState(worker, consumer);
  if (missing.length) {
    return log(`this BullMQ has no ${missing.join(", ")}: ${worker.name} has no fetch signal`);
  }

  // Its lock tokens are "ID:N", and rescue knows a job's owner by the token.
  worker.id = `stalldog:${bootId}:${worker.id}`;
  consumer.sandboxes = () =>
    Object.values(worker.childPool?.retained ?? {}).map((it) => it.childProcess?.pid ?? "thread");
  wrapFetching(worker, consumer, stirred);
  wrapProcessing(worker, consumer, stirred);
  for (const id of worker.lockManager?.getTrackedJobIds() ?? []) {
    // Begun before we came. Uncounted, a full worker would look like a silent one.
    void consumer.run({ id }, () => until(() => !worker.lockManager.trackedJobs.has(id)));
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
  let { concurrency } = worker;
  let begun = worker.opts.autorun;
  let running = true;
  // BullMQ's loop notices a resume or a new slot only when one of its jobs ends.
  let unaware = false;

  consumer.onTick = () => {
    begun ||= worker.isRunning();
    const idle =
      (worker.closing && "closing") || (worker.isPaused() && "operator") || (!begun && "not_started");
    const resized = concurrency !== worker.concurrency;
    if (resized || running !== Boolean(idle || worker.isRunning())) {
      [running, concurrency] = [Boolean(idle || worker.isRunning()), worker.concurrency];
      consumer.change(running, Math.ceil(concurrency ?? worker.opts.concurrency));
    }
    unaware = consumer.inFlight > 0 && Boolean(unaware || idle || resized);
    const limited = worker.limitUntil > Date.now();
    const reason = idle || (limited && "rate_limit") || (unaware && "waiting_for_a_job_to_end");
    if (reason) consumer.pause(reason);
  };
  return () => void (unaware = false);
}

/**
 * @param {Internals} worker
 * @param {Consumer} consumer
 * @param {() => void} stirred
 */
function wrapFetching(worker, consumer, stirred) {
  const { gate } = consumer;

  wrap(worker, "moveToActive", async (moveToActive, ...values) => {
    stirred();
    const reason = consumer.heldBecause;
    if (reason) {
      consumer.pause(reason);
      worker.drained = false; // Or it would block in Redis, and use up the others' wake-up calls.
      return void (await sleep(HOLD_POLL_MS));
    }
    gate.busy++;
    return moveToActive(...values).finally(() => gate.busy--);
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
 */
function wrapProcessing(worker, consumer, stirred) {
  const { gate } = consumer;
  /** @type {WeakSet<object>} */
  const counted = new WeakSet();
  /** @type {WeakMap<object, AbortController>} Of each job whose handler has not returned. */
  const controllers = new WeakMap();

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
    const claim = { queue: worker.toKey(""), id: job.id, token, starts: job.attemptsStarted };
    const drop = consumer.hold(claim, () => {
      if (!controllers.has(job)) return;
      log(`${named(job)} is no longer this process's; aborting it`);
      controllers.get(job)?.abort(new Error("the job was taken over"));
    });
    try {
      return await processJob(job, token, () => !consumer.heldBecause && fetchNext(), ...rest);
    } finally {
      drop();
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
    if (!(job.stalledCounter >= MAX_INTERRUPTIONS - 1)) return attempt();

    // If the process dies once more, this job is to blame, and no neighbour.
    log(`${named(job)} will run alone`);
    gate.reserved = true;
    try {
      while (!gate.draining && gate.busy !== 1) {
        consumer.pause("running_alone"); // BullMQ counts the slot as taken, and may not fetch.
        await sleep(HOLD_POLL_MS);
      }
      return await (gate.draining ? handBack(job, token) : attempt());
    } finally {
      gate.reserved = false;
    }
  });
}

/**
 * Run a job. If it fails while a dependency is down, that costs it no attempt.
 * @param {Consumer} consumer
 * @param {Internals} job
 * @param {string} token
 * @param {() => Promise<unknown>} run
 */
async function sparingOutages(consumer, job, token, run) {
  const startedS = realS();
  try {
    return await run();
  } catch (error) {
    const { name, message } = Object(error);
    if (STEERING.includes(name) || message === RATE_LIMITED) throw error;
    const dependency = await consumer.outageSince(startedS);
    if (!dependency) throw error;
    log(`${named(job)} failed while ${dependency} was down; no attempt is used`);
    return handBack(job, token);
  }
}

/**
 * To the head of its queue, in BullMQ's own way.
 * @param {Internals} job
 * @param {string} token
 */
async function handBack(job, token) {
  await job.moveToWait(token);
  throw Object.assign(new Error("handed back"), { name: "WaitingError" });
}

/** @param {Internals} job */
const named = (job) => `job ${clean(job.id)} (${clean(job.name)}) of ${job.queueName}`;
