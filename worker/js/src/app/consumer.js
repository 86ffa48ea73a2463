// The part of a fetch loop that Bull, BullMQ and a hand-written loop have in common.
import { realS } from "../clock.js";
import { log } from "../log.js";
import { causeOfRedisError } from "../outages.js";
import { clean, describe } from "../text.js";
import { ConfigError, asDuration, optional } from "../values.js";

/** @import { ConsumerSpec } from "../messages.js" */
/** @typedef {Omit<ConsumerSpec, "timeoutS" | "needs">} Shape */
/** @typedef {(shape: Shape) => Consumer} Register */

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
  #number = ++lastNumber;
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
   */
  constructor(gate, link, shape, { timeout, needs }) {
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
    const spec = { ...shape, timeoutS: this.#timeoutS, needs: all };
    link.send({ type: "added", consumer: this.#number, spec, counts: this.#counts });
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
    this.link.send({ type: "paused", consumer: this.#number, reason });
  }

  /**
   * @param {boolean} running
   * @param {number} concurrency
   */
  change(running, concurrency) {
    this.link.send({ type: "changed", consumer: this.#number, running, concurrency });
  }

  remove() {
    this.answered();
    this.gate.consumers.delete(this);
    this.link.send({ type: "removed", consumer: this.#number });
  }

  /**
   * Keep a BullMQ job's lock alive until `drop`.
   * @param {import("../messages.js").Claim} claim
   * @param {() => void} onLost
   */
  hold(claim, onLost) {
    const [job, consumer, { link }] = [++lastNumber, this.#number, this];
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
   * @param {{ id?: unknown, name?: unknown }} what
   * @param {number | null} [timeoutS] The job's own.
   * @returns {() => void} Call it when the job's slot is free again.
   */
  begin({ id, name = "" }, timeoutS) {
    const [consumer, job] = [this.#number, ++lastNumber];
    const note = { job, consumer, id: String(id), name: String(name), timeoutS: timeoutS ?? undefined };
    const slot = this.link.sharedJobs.put(note);
    this.#counts.jobs[0]++;
    this.inFlight++;
    this.gate.begunAtS.set(job, realS());
    return () => {
      if (!this.gate.begunAtS.delete(job)) return;
      this.inFlight--;
      this.link.sharedJobs.remove(slot);
    };
  }

  /**
   * A job keeps its slot until its handler really returns, whatever its signal says.
   * @template T
   * @param {{ id?: unknown, name?: unknown }} what
   * @param {() => T} handler
   * @param {AbortController} [controller] Aborted at the timeout.
   * @returns {Promise<Awaited<T>>}
   */
  async run(what, handler, controller) {
    const timeoutS = this.#timeoutS;
    const abort = () => controller?.abort(new DOMException(`over ${timeoutS}s`, "TimeoutError"));
    const timer = timeoutS && setTimeout(abort, Math.min(timeoutS * 1000, LONGEST_TIMER_MS));
    const end = this.begin(what);
    try {
      return await handler();
    } finally {
      if (timer) clearTimeout(timer);
      end();
    }
  }
}
