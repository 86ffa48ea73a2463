// The outcomes that the app's threads have reported, as the contract has them.
import { rounded } from "../clock.js";
import { clean, withoutData } from "../text.js";

/**
 * The latest first.
 * @param {import("./meter.js").Meter[]} meters
 * @param {number} most
 * @returns {import("../../stalldog.js").Task[]}
 */
export function latestTasks(meters, most) {
  const found = meters.flatMap((meter) => meter.outcomes.tasks.map((task) => ({ meter, task, ageS: meter.ageOf(task.endedAtS) })));
  found.sort((one, other) => one.ageS - other.ageS);
  return found.slice(0, most).map(({ meter, task }) => {
    const ageOf = (/** @type {number | null} */ atS) => (atS === null ? null : meter.ageOf(atS));
    const longestS = Math.max(task.longestS, task.longestBeforeS);
    return {
      queue: clean(meter.spec.queue, 100),
      name: clean(task.name, 100),
      finished: task.finished,
      failed: task.failed,
      finished_in_a_row: task.finishedInARow,
      failed_in_a_row: task.failedInARow,
      finished_age_s: ageOf(task.finishedAtS),
      failed_age_s: ageOf(task.failedAtS),
      failing_s: task.failedInARow ? ageOf(task.failingSinceS) : null,
      error: task.failedInARow ? clean(withoutData(task.error)) : null,
      longest_s: longestS < 0 ? null : rounded(longestS),
    };
  });
}
