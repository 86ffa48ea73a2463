// This thread's part of /stacks. A function that awaits has no stack, and no runtime tells the line
// of its await. So this gives where each handler is defined, and what keeps the event loop waiting.
import { pidOf } from "./sandboxes.js";

/** @import { Handles, Whereabouts } from "../messages.js" */

/**
 * @param {import("./gate.js").Gate} gate
 * @param {boolean} withHandlers The first search for one may be slow.
 * @returns {Promise<Whereabouts>}
 */
export async function whereabouts(gate, withHandlers) {
  const runs = [...gate.runs];
  const handlers = [...new Set(runs.flatMap(({ handler, file }) => (handler && !file ? handler : [])))];
  const placeOf = withHandlers ? await locator(handlers) : null;
  return {
    jobs: runs.map(({ number, handler, file, child }) => ({
      job: number,
      handler: (handler && placeOf?.(handler)) ?? null,
      sandbox: file ? { file, pid: child ? pidOf(child) : undefined, threadId: child?.worker?.threadId } : null,
    })),
    loops: [...gate.consumers].map((consumer) => ({ consumer: consumer.number, ...consumer.standing() })),
    handles: process.versions.bun ? null : handles(),
  };
}

/** @param {Function[]} handlers */
async function locator(handlers) {
  if (process.versions.bun || !handlers.length) return null;
  try {
    return (await import("./locate.js")).locate(handlers);
  } catch {
    return null; // This Node has no inspector, or no right to it.
  }
}

/**
 * An idle connection that is kept alive for HTTP is not among them.
 * @returns {Handles}
 */
function handles() {
  const { _getActiveHandles, getActiveResourcesInfo } = Object(process);
  /** @type {any[]} */
  const active = _getActiveHandles.call(process);
  const sockets = active.filter((it) => it.remotePort && !it.server);
  // One with a request under way is likelier than one of a pool.
  sockets.sort((one, other) => Number(Boolean(other._httpMessage)) - Number(Boolean(one._httpMessage)));
  return {
    peers: sockets.map((it) => ({ host: it.remoteAddress, port: it.remotePort })),
    children: active.filter((it) => it.spawnfile && !it.channel).map((it) => it.pid),
    requests: getActiveResourcesInfo?.call(process) ?? [],
  };
}
