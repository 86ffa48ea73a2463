// Tells a pause that the app wants from one that it has tried to end.
import { wrap } from "./wrap.js";

/** @import { Internals } from "./adapters.js" */

/**
 * @param {Internals} worker
 * @param {() => boolean} isPaused By the library's own account.
 * @param {(values: unknown[]) => boolean} isLocal Whether a call with these is about this one worker.
 * @returns {() => boolean} Whether the app's last word was `resume`, and it is paused all the same.
 */
export function followResume(worker, isPaused, isLocal = () => true) {
  let ignored = false;
  let calls = 0;
  wrap(worker, "pause", (pause, ...values) => {
    if (isLocal(values)) [ignored, calls] = [false, calls + 1];
    return pause(...values);
  });
  wrap(worker, "resume", (resume, ...values) => {
    const result = resume(...values);
    if (!isLocal(values)) return result;
    const call = ++calls;
    // A later pause may come by a method that the app had bound before we came, so look at once.
    const look = () => call === calls && (ignored = isPaused());
    if (result instanceof Promise) return result.finally(look);
    look();
    return result;
  });
  return () => (ignored &&= isPaused());
}
