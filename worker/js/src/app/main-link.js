// The link of the main thread, which starts the monitor's thread and ends the process for it.
import { randomBytes } from "node:crypto";
import { uptime } from "node:os";
import { BroadcastChannel, Worker } from "node:worker_threads";
import { realS } from "../clock.js";
import { log } from "../log.js";
import { delegateWrites } from "../stderr.js";
import { describe } from "../text.js";
import { ConfigError } from "../values.js";
import { Link } from "./link.js";

/** @import { Health } from "../../stalldog.js" */
/** @import { Caller, Sandbox, ToApp, ToMonitor } from "../messages.js" */

/** Longer than the monitor can take, so that a self-exit ends with its own code. */
const SIGN_OFF_MS = 10_000;
/** With those that a shell gives for SIGHUP, SIGINT and SIGTERM. */
const ORDERLY_CODES = [0, 129, 130, 143];
const GOODBYE_MS = 500;
/** An app may log an uncaught error and live on, so an old one is not why it ends. */
const CRASH_LASTS_S = 60;
const NEEDS_WASI_FLAG = parseInt(process.versions.node) < 20;

export class MainLink extends Link {
  #signedOff = new Int32Array(new SharedArrayBuffer(4));
  /** @type {((health: Health) => void)[]} */
  #askers = [];
  /** @type {Set<string>} The channels of the other threads that are watched. */
  #admitted = new Set();
  #running = false;
  #toldToStop = false;
  #uncaughtAtS = -Infinity;
  #hasUrl;
  #thread;

  /**
   * @param {import("../settings.js").Settings} settings
   * @param {string[]} dependencies
   */
  constructor(settings, dependencies) {
    super();
    this.#hasUrl = Boolean(settings.watchdog);
    this.bootId = randomBytes(6).toString("hex");
    // In a thread, Bun counts the uptime from the start of that thread.
    const begunAtS = uptime() - process.uptime();
    const thread = new Worker(new URL("../monitor/thread.js", import.meta.url), {
      workerData: { settings, dependencies, begunAtS, entry: process.argv[1], bootId: this.bootId, signedOff: this.#signedOff },
      // With the app's own flags and NODE_OPTIONS, its preloaded modules would start a second time.
      execArgv: NEEDS_WASI_FLAG ? ["--experimental-wasi-unstable-preview1"] : [],
      // Left alone, V8 lets the garbage of our ticks pile up for longer.
      resourceLimits: { maxYoungGenerationSizeMb: 1 },
      env: { NODE_EXTRA_CA_CERTS: process.env.NODE_EXTRA_CA_CERTS ?? "" },
    });
    this.#thread = thread;
    thread.on("message", (message) => this.receive(message));
    thread.on("error", (error) => this.#onDeath(error, settings.attached));
    /** @type {Promise<void>} An attached agent does not wait for it, and it then never rejects. */
    this.started = new Promise((resolve, reject) => {
      if (!settings.attached) thread.once("error", reject);
      thread.once("message", ({ problem }) => {
        thread.unref();
        if (problem) return settings.attached ? this.close(problem) : reject(new ConfigError(problem));
        if (!this.closed) delegateWrites((line) => this.send({ type: "log", line }));
        this.#running = true;
        resolve();
      });
    });
    if (settings.attached) thread.unref();
  }

  /** @param {ToMonitor} message */
  post(message) {
    this.#thread.postMessage(message);
  }

  /** @returns {Promise<Health>} */
  health() {
    if (this.closed) return Promise.reject(new Error("the agent has stopped"));
    this.#thread.ref();
    this.send({ type: "health" });
    return new Promise((resolve) => this.#askers.push(resolve));
  }

  /** @param {Caller} thread */
  admit(thread) {
    if (this.closed) return dismiss(thread.channel);
    if (!this.#admitted.has(thread.channel)) this.send({ type: "thread", ...thread });
    this.#admitted.add(thread.channel);
  }

  /**
   * Block this thread, and so every handler, while the monitor hands their jobs back.
   * @param {Sandbox[]} sandboxes
   * @param {number} code
   */
  signOff(sandboxes, code) {
    if (this.closed) return;
    this.send({ type: "exiting", sandboxes, code, orderly: this.#isOrderly(code) });
    Atomics.wait(this.#signedOff, 0, 0, SIGN_OFF_MS);
  }

  /** So that an exit with code 0 can be told from a crash. This listener handles nothing. */
  noteUncaughtErrors() {
    process.on("uncaughtExceptionMonitor", () => (this.#uncaughtAtS = realS()));
  }

  /** The app's shutdown may end by raising the signal again, or be killed, so the watchdog hears now. */
  toldToStop() {
    this.#toldToStop = true;
    this.sayGoodbye(0);
  }

  /**
   * Block this thread while the monitor says that it ends on purpose, if it does.
   * @param {number} code
   */
  sayGoodbye(code) {
    if (this.closed || !this.#hasUrl || !this.#running || !this.#isOrderly(code)) return;
    const said = new Int32Array(new SharedArrayBuffer(4));
    this.send({ type: "goodbye", said });
    Atomics.wait(said, 0, 0, GOODBYE_MS);
  }

  /** @param {number} code */
  #isOrderly(code) {
    // An app may answer an uncaught error by sending itself a stop signal.
    return (this.#toldToStop || ORDERLY_CODES.includes(Number(code))) && realS() - this.#uncaughtAtS > CRASH_LASTS_S;
  }

  /** Returns once the port is free. */
  standAside() {
    if (this.closed) return;
    this.close();
    Atomics.wait(this.#signedOff, 0, 0, SIGN_OFF_MS);
    log("the app has started an agent of its own, so the attached one stands aside");
  }

  /** @param {string} [why] */
  close(why) {
    if (this.closed) return;
    delegateWrites(null);
    this.#admitted.forEach(dismiss);
    super.close(why);
  }

  /** @param {ToApp} message */
  receive(message) {
    super.receive(message);
    if (message.type === "exit" && !this.closed) process.exit(message.code);
    if (message.type !== "health") return;
    this.#askers.shift()?.(message.health);
    if (!this.#askers.length) this.#thread.unref();
  }

  /**
   * @param {unknown} error
   * @param {boolean} attached
   */
  #onDeath(error, attached) {
    const why = `the monitor's thread has died: ${describe(error)}`;
    if (attached) return this.close(why);
    if (!this.#running) return;
    this.close();
    // With no heartbeat its jobs will be rescued, so their handlers must not run on.
    log(`exiting, because ${why}`);
    process.exit(1);
  }
}

/** @param {string} name */
function dismiss(name) {
  const channel = new BroadcastChannel(name);
  channel.postMessage({ type: "closed" });
  channel.close();
}
