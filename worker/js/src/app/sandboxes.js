// Follows each sandboxed job to its child. Bull and BullMQ wait without end for one that never comes
// up or is stopped, and some versions for one that has died.
import { realS } from "../clock.js";
import { stateOf } from "../proc.js";
import { wrap } from "./wrap.js";

/** @import { Internals } from "./adapters.js" */
/** @import { Consumer, Run } from "./consumer.js" */

/** A look costs more than a short job's other bookkeeping, and a child that was busy a moment ago needs none. */
const LOOK_EVERY_S = 0.02;

/** @type {WeakMap<object, number>} */
const lookedAtS = new WeakMap();

/**
 * @param {Internals} child The process itself, or the library's wrapper of a process or a thread.
 * @returns {number | undefined}
 */
export const pidOf = (child) => (child.spawnfile ? child : child.childProcess)?.pid;

/** @param {Internals} child */
const isStopped = (child) => stateOf(pidOf(child)) === "T";

/**
 * @param {Internals} pool In Bull, several queues may share it.
 * @param {import("./gate.js").Gate} gate
 */
export function followPool(pool, gate) {
  if (typeof pool?.retain !== "function" || gate.pools.has(pool)) return;
  gate.pools.add(pool);
  wrap(pool, "retain", (retain, file, ...rest) => {
    const run = gate.beginning;
    const retaining = retain(file, ...rest);
    if (!run) return retaining;
    const { steps, sandboxed } = run.consumer;
    sandboxed.add(run);
    run.file = String(file);
    run.step = steps.open("child_starting", run);
    Promise.resolve(retaining).then((child) => onChild(run, child)).catch(() => {});
    return retaining;
  });
}

/**
 * It is about to be sent the job.
 * @param {Run} run
 * @param {Internals} child
 */
function onChild(run, child) {
  const [{ steps }, nowS] = [run.consumer, realS()];
  if (run.ended) return;
  steps.close(run.step);
  [run.child, run.step, run.startedS] = [child, null, nowS];
  if (nowS - (lookedAtS.get(child) ?? -Infinity) < LOOK_EVERY_S) return;
  lookedAtS.set(child, nowS);
  if (isStopped(child)) run.step = steps.open("child_stopped", run);
}

/**
 * Call it at each tick.
 * @param {Consumer} consumer
 */
export function checkChildren({ sandboxed, steps }) {
  for (const run of sandboxed) {
    const { child, step } = run;
    if (step?.kind === "child_stopped" && !isStopped(child)) {
      steps.close(step);
      [run.step, run.startedS] = [null, realS()];
    }
    if (!run.step && (child.exitCode ?? child.signalCode ?? null) !== null) run.step = steps.open("child_dead", run);
  }
}
