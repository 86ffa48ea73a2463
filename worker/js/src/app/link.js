// The app's end of the monitor's thread.
import { Worker } from "node:worker_threads";
import { SharedJobsWriter } from "../shared-jobs.js";
import { log } from "../log.js";
import { DEFAULT_TIMINGS } from "../local-fault.js";
import { delegateWrites } from "../stderr.js";
import { describe } from "../text.js";
import { ConfigError } from "../values.js";

/** @import { Health } from "../../stalldog.js" */
/** @import { MonitorData, ToApp, ToMonitor } from "../messages.js" */

/** Longer than the monitor can take, so that a self-exit ends with its own code. */
const SIGN_OFF_MS = 10_000;

export class Link {
  /** @type {Map<number, () => void>} What to do if another process takes over a job, by its number. */
  onLost = new Map();
  /** As of the last `beat`. */
  stallAfterS = DEFAULT_TIMINGS.stall_after_s;
  sharedJobs = new SharedJobsWriter((memory) => this.send({ type: "slot", memory }));
  onLeave = () => {};
  #signedOff = new Int32Array(new SharedArrayBuffer(4));
  /** @type {((health: Health) => void)[]} */
  #askers = [];
  /** @type {(() => void)[]} */
  #beatAskers = [];
  #thread;

  /** @param {Omit<MonitorData, "signedOff">} data */
  constructor(data) {
    const thread = new Worker(new URL("../monitor/thread.js", import.meta.url), {
      workerData: { ...data, signedOff: this.#signedOff },
      execArgv: [], // Or the app's preloaded modules would start a second time.
    });
    this.#thread = thread;
    thread.on("message", (message) => this.#receive(message));
    /** @type {Promise<void>} */
    this.started = new Promise((resolve, reject) => {
      thread.once("error", reject);
      thread.once("message", ({ problem }) => {
        thread.unref();
        if (problem) return reject(new ConfigError(problem));
        delegateWrites((line) => this.send({ type: "log", line }));
        thread.on("error", (error) => {
          delegateWrites(null);
          // With no heartbeat its jobs will be rescued, so their handlers must not run on.
          log(`exiting, because the monitor's thread has died: ${describe(error)}`);
          Atomics.store(this.#signedOff, 0, 1);
          process.exit(1);
        });
        resolve();
      });
    });
  }

  /**
   * It arrives even if this thread never yields again.
   * @param {ToMonitor} message
   */
  send(message) {
    this.#thread.postMessage(message);
  }

  /** @returns {Promise<Health>} */
  health() {
    this.#thread.ref();
    this.send({ type: "health" });
    return new Promise((resolve) => this.#askers.push(resolve));
  }

  /**
   * Resolves when Redis has been told what this process now holds, or could not be.
   * @returns {Promise<void>}
   */
  beat() {
    this.send({ type: "beat" });
    return new Promise((resolve) => this.#beatAskers.push(resolve));
  }

  /**
   * Block this thread, and so every handler, while the monitor hands their jobs back.
   * @param {import("../messages.js").Sandbox[]} sandboxes
   * @param {number} code
   */
  signOff(sandboxes, code) {
    this.send({ type: "exiting", sandboxes, code });
    Atomics.wait(this.#signedOff, 0, 0, SIGN_OFF_MS);
  }

  /** @param {ToApp} message */
  #receive(message) {
    switch (message.type) {
      case "health":
        this.#askers.shift()?.(message.health);
        if (!this.#askers.length) this.#thread.unref();
        return;
      case "beaten":
        this.stallAfterS = message.stallAfterS;
        return this.#beatAskers.shift()?.();
      case "lost":
        return this.onLost.get(message.job)?.();
      case "leave":
        return this.onLeave();
      case "exit":
        process.exit(message.code);
    }
  }
}
