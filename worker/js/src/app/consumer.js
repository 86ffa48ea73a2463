// The part of a fetch loop that Bull, BullMQ and a hand-written loop have in common.
import { EventEmitter, errorMonitor } from "node:events";
import { realS } from "../clock.js";
import { stackOf } from "../frames.js";
import { log } from "../log.js";
import { causeOfRedisError } from "../outages.js";
import { clean, describe } from "../text.js";
import { ConfigError, asDuration, optional } from "../values.js";
import { Outcomes } from "./outcomes.js";
import { checkChildren } from "./sandboxes.js";
import { Steps } from "./steps.js";

/** @import { ConsumerSpec } from "../messages.js" */
/** @typedef {Omit<ConsumerSpec, "timeoutS" | "needs" | "site">} Shape */
/** @typedef {(shape: Shape) => Consumer} Register */
/** @typedef {{ id?: unknown, name?: unknown }} Named */
/**
 * @typedef {object} Run A job that has a slot.
 * @property {Consumer} consumer
 * @property {number} number
 * @property {string} id
 * @property {string} name
 * @property {number} startedS
 * @property {boolean} ended
 * @property {Function | undefined} handler The app's, or something of the library's around it.
 * @property {import("../shared-jobs.js").Slot} slot
 * @property {Run | null} earlier
 * @property {Run | null} later
 * @property {string | null} file Its processor's, if it is sandboxed. The rest are for those too.
 * @property {import("./adapters.js").Internals} child
 * @property {import("./steps.js").Step | null} step
 */

/** How often a loop that is held looks again. Each look renews its pause; a parked loop renews none. */
export const HOLD_POLL_MS = 100;
const REST_S = 5;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

let lastNumber = 0;

const sharedCount = () => new Uint32Array(new SharedArrayBuffer(4));

export class Consumer {
  inFlight = 0;
  onTick = () => {};
  /** @type {() => Promise<void>} Used if the app has no shutdown of its own. */
  stop = async () => {};
  /** @type {() => import("../messages.js").Sandbox[]} */
  sandboxes = () => [];
  /** @type {() => import("../messages.js").Standing} Asked only for /stacks. */
  standing = () => ({ waitsOn: null });
  steps = new Steps();
  /** @type {Set<Run>} */
  sandboxed = new Set();
  number = ++lastNumber;
  #outcomes = new Outcomes();
  /** @type {import("./steps.js").Step | null} */
  #closing = null;
  #closedForError = false;
  #counts = { replies: sharedCount(), polls: sharedCount(), jobs: sharedCount() };
  #announced = true;
  #restingUntilS = -Infinity;
  /** @type {NodeJS.Timeout | null} While the queue's last answer was an error. */
  #refusal = null;
  #task;
  #checks;
  #timeoutS;

  /**
   * @param {import("./gate.js").Gate} gate
   * @param {import("./link.js").Link} link
   * @param {Shape} shape
   * @param {import("../../stalldog.js").ConsumerOptions} options
   * @param {Error} site Made where the app made the consumer.
   */
  constructor(gate, link, shape, { timeout, needs }, site = new Error()) {
    const known = ["redis", ...gate.checks.map((check) => check.name)];
    if (needs && !(Array.isArray(needs) && needs.every((name) => known.includes(name)))) {
      throw new ConfigError(`needs: cannot use '${clean(needs)}': list any of ${known.join(", ")}`);
    }
    this.gate = gate;
    this.link = link;
    this.#task = `fetching jobs of ${shape.queue}`;
    this.#checks = gate.checks.filter((check) => needs?.includes(check.name) ?? true);
    this.#timeoutS = optional("timeout", asDuration, timeout);
    const all = needs ? [...new Set([...needs, ...(shape.bull ? ["redis"] : [])])] : null;
    const spec = { ...shape, timeoutS: this.#timeoutS, needs: all, site: stackOf(site) };
    link.send({ type: "added", consumer: this.number, spec, counts: this.#counts });
    if (shape.bull?.rescue && gate.holds) {
      this.#announced = false;
      void link.beat().then(() => (this.#announced = true));
    }
    gate.consumers.add(this);
    log(`watches the consumer of ${shape.queue}`);
  }

  /** Why it may take no job now, if it may not. */
  get heldBecause() {
    if (this.gate.draining) return "draining";
    if (!this.gate.holds) return null;
    // If its first job killed the process now, a rescuer would not know where to look for it.
    if (!this.#announced) return "starting";
    const nowS = realS();
    if (nowS < this.gate.reservedUntilS) return "running_alone";
    const down = this.#checks.some((check) => check.ok === false && !check.refusing);
    if (down || nowS < this.#restingUntilS) return "dependency_down";
    return this.#checks.some((check) => check.ok === null) ? "starting" : null;
  }

  /**
   * The name of a dependency that is down by a fresh check, or has been since that moment.
   * @param {number} momentS
   */
  async outageSince(momentS) {
    await Promise.all(this.#checks.map((check) => check.afresh()));
    const out = this.#checks.find((check) => check.downAtS >= momentS);
    if (out?.refusing) this.#restingUntilS = realS() + REST_S; // Or the same job would fail again at once.
    return out?.name;
  }

  fetched() {
    this.#counts.replies[0]++;
  }

  /** A reply on the library's second connection, without which it can take no job either. */
  polled() {
    this.#counts.polls[0]++;
  }

  /** A fetch has ended well. */
  answered() {
    this.fetched();
    if (!this.#refusal) return;
    clearInterval(this.#refusal);
    this.#refusal = null;
    this.link.send({ type: "problem", task: this.#task, error: null });
  }

  /**
   * A fetch has ended badly. An error from Redis is an answer too, and every replica gets the same one.
   * @param {unknown} error
   * @param {number} retryMs How long the library may rest before it asks again.
   * @returns {boolean} Whether it was such an answer.
   */
  refused(error, retryMs) {
    // A heartbeat finds out for itself that Redis is unfit, and calls that an outage.
    if (Object(error).name !== "ReplyError" || (this.gate.holds && causeOfRedisError(error) !== "own")) return false;
    const untilS = realS() + retryMs / 1000;
    this.link.send({ type: "problem", task: this.#task, error: describe(error) });
    this.pause("queue_error");
    if (this.#refusal) clearInterval(this.#refusal);
    this.#refusal = setInterval(() => realS() < untilS && this.pause("queue_error"), 5 * HOLD_POLL_MS).unref();
    return true;
  }

  /**
   * Not fetching, on purpose. It lasts a second unless it is said again.
   * @param {string} reason
   */
  pause(reason) {
    this.link.send({ type: "paused", consumer: this.number, reason });
  }

  /**
   * @param {boolean} running
   * @param {number} concurrency
   */
  change(running, concurrency) {
    this.link.send({ type: "changed", consumer: this.number, running, concurrency });
  }

  /** @returns {import("../messages.js").Progress} Call it at each tick. */
  progress() {
    checkChildren(this);
    const steps = this.steps.tick().filter((step) => !this.#closing || step.kind === "closing");
    return { steps, outcomes: this.#outcomes.news() };
  }

  /**
   * @param {import("./adapters.js").Internals} worker With a `closing` promise, once the app closes it.
   * @param {string} event That of its having closed.
   */
  followClose(worker, event) {
    worker.once(event, () => this.remove());
    // This listener handles no error, and is called just before those that do. Bull's own `on` takes no symbol.
    const onError = () => worker.closing || queueMicrotask(() => (this.#closedForError ||= Boolean(worker.closing)));
    EventEmitter.prototype.on.call(worker, errorMonitor, onError);
  }

  /**
   * Call it at each tick while the app closes it. That may take as long as its jobs do, and no longer.
   * @param {Promise<unknown>} closing
   * @param {boolean} resting The library is in a wait that it does not break off.
   */
  isClosing(closing, resting = false) {
    // Its event may never come: the close may fail, or the app may have removed every listener.
    if (!this.#closing) void Promise.allSettled([closing]).then(() => this.remove());
    if (this.#closing && !this.inFlight && !resting) return;
    this.steps.close(this.#closing);
    this.#closing = this.steps.open("closing", {});
  }

  remove() {
    this.answered();
    this.gate.consumers.delete(this);
    this.link.send({ type: "removed", consumer: this.number, forError: this.#closedForError });
  }

  /**
   * Keep a BullMQ job's lock alive until `drop`.
   * @param {import("../messages.js").Claim} claim
   * @param {() => void} onLost
   */
  hold(claim, onLost) {
    const [job, consumer, { link }] = [++lastNumber, this.number, this];
    link.onLost.set(job, onLost);
    let slot = link.sharedJobs.put({ job, consumer, claim });
    return {
      /** For one that was `waiting`. Redis must hear, or a job that kills at once is never counted. */
      begin() {
        const former = slot;
        slot = link.sharedJobs.put({ job, consumer, claim: { ...claim, waiting: false } });
        link.sharedJobs.remove(former);
        return link.beat();
      },
      drop() {
        link.onLost.delete(job);
        link.sharedJobs.remove(slot);
      },
    };
  }

  /**
   * @param {Named} what
   * @param {Function} [handler]
   * @param {number | null} [timeoutS] The job's own.
   * @returns {Run} For `end`.
   */
  begin(what, handler, timeoutS) {
    const number = ++lastNumber;
    const id = String(what.id);
    const name = String(what.name ?? "");
    const slot = this.link.sharedJobs.putRunning(number, this.number, id, name, timeoutS ?? NaN);
    const startedS = realS();
    /** @type {Run} */
    const run = { consumer: this, number, id, name, startedS, ended: false, handler, slot, earlier: null, later: null, file: null, child: null, step: null };
    this.#counts.jobs[0]++;
    this.inFlight++;
    this.gate.runs.add(run);
    return run;
  }

  /**
   * A sandbox that the handler asks for at once is known to be this job's.
   * @template T
   * @param {Run} run
   * @param {() => T} handler
   */
  call(run, handler) {
    this.gate.beginning = run;
    try {
      return handler();
    } finally {
      this.gate.beginning = null;
    }
  }

  /**
   * The job's slot is free again. Only the first call counts.
   * @param {Run} run
   */
  end(run, finished = false) {
    if (run.ended) return;
    run.ended = true;
    if (finished) this.#outcomes.finished(run.name, run.startedS);
    this.inFlight--;
    this.gate.runs.delete(run);
    this.link.sharedJobs.remove(run.slot);
    if (run.file === null) return;
    this.sandboxed.delete(run);
    this.steps.close(run.step);
  }

  /**
   * @param {Named} what
   * @param {unknown} error
   */
  failed({ id, name }, error) {
    this.#outcomes.failed(String(name ?? ""), String(id ?? ""), error);
  }

  /**
   * A job keeps its slot until its handler really returns, whatever its signal says. Whether an error
   * is a failure is for the caller to say.
   * @template T
   * @param {Named} what
   * @param {Function} handler The function that `work` will call.
   * @param {() => T} work
   * @param {AbortController} [controller] Aborted at the timeout.
   * @returns {Promise<Awaited<T>>}
   */
  async run(what, handler, work, controller) {
    const timeoutS = this.#timeoutS;
    const abort = () => controller?.abort(new DOMException(`over ${timeoutS}s`, "TimeoutError"));
    const timer = timeoutS && setTimeout(abort, Math.min(timeoutS * 1000, LONGEST_TIMER_MS));
    const run = this.begin(what, handler);
    let finished = false;
    try {
      const result = await this.call(run, work);
      finished = true;
      return result;
    } finally {
      if (timer) clearTimeout(timer);
      this.end(run, finished);
    }
  }
}
