// What this thread can do to a process whose main thread will never run our code again.
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { within } from "../clock.js";
import { log } from "../log.js";
import { describe } from "../text.js";

const PATIENCE_S = 2;

/**
 * A function that ends the whole process. In a thread `process.exit` ends only the thread, and
 * PID 1 ignores even SIGKILL from inside its container, so this finds a way to call C's `exit`.
 * @returns {Promise<(code: number) => void>}
 */
export async function prepareExit() {
  try {
    return await (process.versions.bun ? bunExit() : nodeExit());
  } catch (error) {
    log(`falling back on SIGKILL, which PID 1 ignores: ${describe(error)}`);
    return () => process.kill(process.pid, "SIGKILL");
  }
}

async function bunExit() {
  // @ts-expect-error: only Bun has this module.
  const { dlopen } = await import("bun:ffi");
  const libc = process.platform === "darwin" ? "libSystem.B.dylib" : "libc.so.6";
  return dlopen(libc, { _exit: { args: ["i32"], returns: "void" } }).symbols._exit;
}

// C's `exit` waits for libuv's pool, where a job may hang in a read. Only a real fault then ends
// PID 1, and it takes another thread to cause one.
const LAST_RESORT = `
  require("node:v8").setFlagsFromString("--allow-natives-syntax");
  const trap = new Function("%SystemBreak()");
  const { parentPort, workerData: exiting } = require("node:worker_threads");
  parentPort.postMessage("ready");
  Atomics.wait(exiting, 0, 0);
  Atomics.wait(exiting, 0, 1, 2000);
  process.kill(process.pid, "SIGKILL");
  trap();
`;

async function nodeExit() {
  process.emitWarning = () => {}; // This thread's own; WASI would announce that it is experimental.
  const { WASI } = await import("node:wasi");
  const wasi = new WASI({ version: "preview1", returnOnExit: false });
  wasi.initialize({ exports: { memory: new WebAssembly.Memory({ initial: 0 }) } });
  const exiting = new Int32Array(new SharedArrayBuffer(4));
  const lastResort = new Worker(LAST_RESORT, { eval: true, execArgv: [], env: {}, workerData: exiting });
  await within(PATIENCE_S, once(lastResort, "message")).catch(() => {});
  return (/** @type {number} */ code) => {
    Atomics.store(exiting, 0, 1);
    Atomics.notify(exiting, 0);
    wasi.wasiImport.proc_exit(code);
  };
}

/**
 * Halt the app's thread for good, and say where it was. Only Node can, and only it needs to: its
 * `exit` runs destructors, which crash a thread that is still running JavaScript. Call it after
 * `prepareExit`, since no thread can start afterwards.
 * @param {() => string} blockedOn What can be told of it without a stack.
 */
export async function haltApp(blockedOn) {
  if (process.versions.bun) return log(`the event loop is blocked by ${blockedOn()}, and Bun gives no stack`);
  try {
    const session = new (await import("node:inspector")).Session();
    /** @type {Map<string, string>} */
    const urls = new Map();
    session.connectToMainThread();
    session.on("Debugger.scriptParsed", ({ params }) => urls.set(params.scriptId, params.url));
    const paused = once(session, "Debugger.paused");
    session.post("Debugger.enable");
    session.post("Debugger.pause");
    /** @type {import("node:inspector").Debugger.CallFrame[]} */
    const frames = (await within(PATIENCE_S, paused))[0].params.callFrames;
    const lines = frames.slice(0, 20).map(({ functionName, location }) => {
      const place = `${urls.get(location.scriptId)}:${location.lineNumber + 1}`;
      return `at ${functionName || "<anonymous>"} (${place})`;
    });
    log("the event loop is blocked", lines);
  } catch (error) {
    log(`the event loop is blocked by ${blockedOn()}, and its stack cannot be read: ${describe(error)}`);
  }
}
