// What becomes of a BullMQ job that is not to run now, or that failed through no fault of its own.
import { setTimeout as sleep } from "node:timers/promises";
import { realS } from "../clock.js";
import { log } from "../log.js";
import { clean } from "../text.js";
import { HOLD_POLL_MS } from "./consumer.js";

/** @import { Consumer } from "./consumer.js" */
/** @import { Internals } from "./adapters.js" */

/** Thrown by a handler to steer its job. They are not failures. */
const STEERING = ["DelayedError", "WaitingError", "WaitingChildrenError"];
/** In a minified bundle their names are lost, and the oldest versions go by the message alone. */
const STEERING_TEXT = /^(bullmq:(rateLimitExceeded|movedTo\w+)|DelayedError)$/;

/** @param {unknown} error */
export function steers(error) {
  try {
    const { name, message } = Object(error);
    return STEERING.includes(name) || STEERING_TEXT.test(message);
  } catch {
    return false; // Its getters are the app's code.
  }
}

/** @param {Internals} job */
export const named = (job) => `job ${clean(job.id)} (${clean(job.name)}) of ${job.queueName}`;

/**
 * At no cost in attempts, in BullMQ's own way: to the head of its queue, if this version can.
 * @param {Internals} job
 * @param {string} token
 */
export async function handBack(job, token, delayS = 0) {
  if (job.moveToWait && !delayS) await job.moveToWait(token);
  else await job.moveToDelayed(Date.now() + Math.round(1000 * delayS), token);
  // Of the names that make BullMQ leave a job alone, this is one that every version knows. The
  // oldest look for it in the message.
  throw Object.assign(new Error("DelayedError"), { name: "DelayedError" });
}

/**
 * Run a job. If it fails while a dependency is down, that costs it no attempt.
 * @param {Consumer} consumer
 * @param {Internals} job
 * @param {string} token
 * @param {() => Promise<unknown>} run
 */
export async function sparingOutages(consumer, job, token, run) {
  const startedS = realS();
  try {
    return await run();
  } catch (error) {
    if (steers(error)) throw error;
    const dependency = await consumer.outageSince(startedS);
    if (!dependency) throw error;
    log(`${named(job)} failed while ${dependency} was down; no attempt is used`);
    return handBack(job, token);
  }
}

/**
 * Run a job whose next interruption fails it. If the process dies, that must not be the doing of
 * another such job, and after two interruptions it should be of no other job at all. But a long job,
 * this or another, must not stop the process, so each wait is short.
 * @param {Consumer} consumer
 * @param {Internals} job
 * @param {string} token
 * @param {{ begin(): Promise<void> }} held
 * @param {() => Promise<unknown>} attempt
 */
export async function lastTry(consumer, job, token, held, attempt) {
  const { gate } = consumer;
  const limitS = consumer.link.stallAfterS;
  const waitWhile = async (/** @type {() => boolean} */ condition) => {
    for (const untilS = realS() + limitS; condition() && !gate.draining && realS() < untilS; ) {
      consumer.pause("running_alone"); // BullMQ counts the slot as taken, and may not fetch.
      await sleep(HOLD_POLL_MS);
    }
  };

  gate.suspectsWaiting++;
  let ours = false;
  await waitWhile(() => {
    if (!gate.hasSuspect) ours = gate.hasSuspect = true; // In the same step that sees it free.
    return !ours;
  });
  gate.suspectsWaiting--;
  if (!ours) return handBack(job, token, gate.draining ? 0 : limitS);
  try {
    if (job.stalledCounter >= 2) {
      log(`${named(job)} will run alone, if it can`);
      const noneIsLong = () => realS() - (gate.runs.oldest?.startedS ?? Infinity) < limitS;
      gate.reservedUntilS = Infinity;
      await waitWhile(() => gate.busy - gate.suspectsWaiting !== 1 && noneIsLong());
      gate.reservedUntilS = realS() + limitS;
    }
    if (gate.draining) return await handBack(job, token);
    await held.begin();
    return await attempt();
  } finally {
    gate.hasSuspect = false;
    gate.reservedUntilS = -Infinity;
  }
}
