// The local rule: is this process failing at its own job? The twin of local_fault.py, held
// to the same table of cases.

/** @import { Consumer, Health } from "../stalldog.js" */
/** @typedef {typeof DEFAULT_TIMINGS} Timings */
/** @typedef {{ reason: NonNullable<Health["local"]["reason"]>, text: string }} Fault */

export const DEFAULT_TIMINGS = {
  interval_s: 2,
  failures: 3,
  stall_after_s: 10,
  frozen_after_s: 20,
  settle_s: 15,
  start_grace_s: 45,
};

/**
 * Have enough checks in a row failed? Checks that came early do not hurry the answer.
 * @param {Timings} timings
 * @param {number} checks
 * @param {number} lastedS
 */
export function confirms({ failures, interval_s }, checks, lastedS) {
  return checks >= failures && lastedS >= (failures - 1.25) * interval_s;
}

/**
 * The first fault that no outage explains. No stall clock runs for longer than `calmS` or `watchedS`.
 * @param {Consumer[]} consumers
 * @param {number} stallAfterS
 * @param {Record<string, number>} calmS For each dependency that has been down, the time since it
 *   stopped being an excuse; zero or less while it still is one.
 * @param {number} watchedS The time since the judge itself was last suspended.
 * @returns {Fault | null}
 */
export function localFault(consumers, stallAfterS, calmS, watchedS = Infinity) {
  for (const consumer of consumers) {
    const { queue, needs } = consumer;
    const needed = Object.keys(calmS).filter((name) => needs?.includes(name) ?? true);
    const clockS = Math.min(watchedS, ...needed.map((name) => calmS[name]));
    if (clockS <= 0) continue;
    if (!consumer.running) {
      return { reason: "consumer_stopped", text: `its consumer of ${queue} has stopped` };
    }
    if (consumer.overdue && clockS > stallAfterS) {
      const ids = (consumer.overdue_jobs ?? []).map((job) => job.id).join(", ");
      return { reason: "job_overdue", text: `jobs of ${queue} are overdue: ${ids}` };
    }
    if (excessSilenceS(consumer, clockS) > stallAfterS) {
      const silence = `${consumer.fetch_silence_s}s (normal is ${consumer.fetch_every_s}s)`;
      return { reason: "fetch_parked", text: `no reply from queue ${queue} for ${silence}` };
    }
    if (Math.min(consumer.loop_silence_s ?? 0, clockS) > stallAfterS) {
      return { reason: "loop_hung", text: `the loop that serves ${queue} has not turned for ${consumer.loop_silence_s}s` };
    }
    if (Math.min(consumer.unstarted_s ?? 0, clockS) > stallAfterS) {
      const taken = `it has taken ${consumer.unstarted} job(s) of ${queue} that do not start`;
      return { reason: "job_not_started", text: `${taken}, though a slot has been free for ${consumer.unstarted_s}s` };
    }
  }
  return null;
}

/**
 * By the setting `job_timeout`: the task's, or else its queue's, or else that under `*`.
 * @param {Map<string, number>} limits
 * @param {string} queue
 * @param {string} name
 */
export const jobTimeoutS = (limits, queue, name) => limits.get(name) ?? limits.get(queue) ?? limits.get("*") ?? null;

/**
 * @param {Consumer} consumer
 * @param {number} clockS
 */
export function excessSilenceS(consumer, clockS = Infinity) {
  if (consumer.fetch_silence_s === null || consumer.fetch_every_s === null) return 0;
  if (consumer.paused || consumer.in_flight >= consumer.concurrency) return 0;
  return Math.min(consumer.fetch_silence_s, clockS) - consumer.fetch_every_s;
}
