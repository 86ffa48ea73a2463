// The stack of a thread that is running JavaScript. Node's inspector interrupts it to evaluate one
// expression. Nothing is paused, so a thread that is in native code for now only does that late.
import { inTime } from "../clock.js";

const [MAJOR, MINOR] = process.versions.node.split(".").map(Number);
/** Bun's inspector reaches no other thread. An older Node aborts when such a session ends. */
const CAN_READ = !process.versions.bun && (MAJOR >= 20 || (MAJOR === 18 && MINOR >= 20));

const EVALUATE = {
  returnByValue: true,
  silent: true,
  expression: `(() => {
    const { prepareStackTrace, stackTraceLimit } = Error;
    try {
      Error.stackTraceLimit = 50;
      Error.prepareStackTrace = (_, sites) => sites.map((it) => [it.getFileName(), it.getLineNumber(), it.getFunctionName()]);
      return new Error().stack;
    } finally {
      Object.assign(Error, { prepareStackTrace, stackTraceLimit });
    }
  })()`,
};

/**
 * @param {number} threadId 0 for the main thread.
 * @param {import("../frames.js").Frames} frames
 * @param {number} limitS
 * @returns {Promise<import("../../stalldog.js").Frame[]>} Empty if it cannot be read.
 */
export async function runningStack(threadId, frames, limitS) {
  if (!CAN_READ) return [];
  let session;
  try {
    session = new (await import("node:inspector")).Session();
    session.connectToMainThread();
    const reply = await inTime(limitS, threadId ? askThread(session, threadId) : askMain(session));
    /** @type {[string | null, number, string | null][]} */
    const sites = reply.result.value;
    return sites.flatMap(([file, line, name]) => (file ? frames.at(file, line, name) : []));
  } catch {
    return [];
  } finally {
    session?.disconnect();
  }
}

/**
 * @param {import("node:inspector").Session} session
 * @returns {Promise<any>}
 */
const askMain = (session) => new Promise((resolve) => session.post("Runtime.evaluate", EVALUATE, (_, reply) => resolve(reply)));

/**
 * @param {import("node:inspector").Session} session
 * @param {number} threadId
 * @returns {Promise<any>}
 */
function askThread(session, threadId) {
  const message = JSON.stringify({ id: 1, method: "Runtime.evaluate", params: EVALUATE });
  return new Promise((resolve) => {
    session.on("NodeWorker.attachedToWorker", ({ params: { sessionId, workerInfo } }) => {
      // Its `workerId` is a count of the inspector's own.
      if (Number(/\d+/.exec(workerInfo.title)) !== threadId) return;
      session.post("NodeWorker.sendMessageToWorker", { sessionId, message }, () => {});
    });
    session.on("NodeWorker.receivedMessageFromWorker", ({ params }) => resolve(JSON.parse(params.message).result));
    session.post("NodeWorker.enable", { waitForDebuggerOnStart: false }, () => {});
  });
}
