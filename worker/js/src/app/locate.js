// Where a function is defined. Only Node's inspector knows, and to name a file it must list every
// script, which takes about 0.1 s for each 10 MB of code. So it is asked only for /stacks, and once
// for each function. The session is over before any of the app's code runs again.
import { Session } from "node:inspector";
import { Frames } from "../frames.js";

/** @import { Frame } from "../../stalldog.js" */

const MOST_TRIED = 20;
const KEY = "stalldog.locating";

/** @type {WeakMap<Function, Frame | null>} */
const known = new WeakMap();

/**
 * @param {Function[]} handlers
 * @returns {(handler: Function) => Frame | null}
 */
export function locate(handlers) {
  const unknown = handlers.filter((handler) => !known.has(handler));
  for (const handler of unknown) known.set(handler, null);
  if (unknown.length) {
    const session = new Session();
    session.connect();
    try {
      const search = searchWith(session);
      for (const handler of unknown) known.set(handler, search(handler));
    } finally {
      session.disconnect();
      Reflect.deleteProperty(globalThis, Symbol.for(KEY));
    }
  }
  return (handler) => known.get(handler) ?? null;
}

/** @param {Session} session */
function searchWith(session) {
  const frames = new Frames(process.argv[1]);
  /** @type {Map<string, string>} */
  const urls = new Map();
  /** @type {(method: string, params?: object) => any} Its own thread's session answers at once. */
  const ask = (method, params) => {
    let answer;
    session.post(method, params, (_error, result) => (answer = result));
    return answer;
  };
  /** @type {(objectId: string) => Record<string, any>} */
  const membersOf = (objectId) => {
    const { result = [], internalProperties = [] } = ask("Runtime.getProperties", { objectId, ownProperties: true }) ?? {};
    return Object.fromEntries([...result, ...internalProperties].map(({ name, value }) => [name, value]));
  };
  session.on("Debugger.scriptParsed", ({ params }) => urls.set(params.scriptId, params.url));
  ask("Debugger.enable");

  // Libraries bind a handler and wrap it, so the app's function may be one that this one closes over.
  return (/** @type {Function} */ handler) => {
    Reflect.set(globalThis, Symbol.for(KEY), handler);
    const candidates = [ask("Runtime.evaluate", { expression: `globalThis[Symbol.for("${KEY}")]` }).result];
    for (let tried = 0; tried < Math.min(candidates.length, MOST_TRIED); tried++) {
      const members = membersOf(candidates[tried].objectId);
      const { "[[TargetFunction]]": target, "[[FunctionLocation]]": location, "[[Scopes]]": scopes } = members;
      if (target) candidates.splice(tried + 1, 0, target);
      if (target || !location) continue;
      const { scriptId, lineNumber } = location.value;
      const frame = frames.at(urls.get(scriptId) ?? "", lineNumber + 1, members.name?.value);
      if (frame.own) return frame;
      const innermost = scopes && membersOf(scopes.objectId)[0];
      if (!innermost || !/^(Closure \(|Block)/.test(innermost.description)) continue;
      const inner = Object.values(membersOf(innermost.objectId));
      candidates.push(...inner.filter((it) => it?.type === "function" && !it.description.startsWith("class")));
    }
    return null;
  };
}
