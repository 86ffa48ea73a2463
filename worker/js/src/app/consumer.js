// The part of a fetch loop that BullMQ and a hand-written loop have in common.
import { realS } from "../clock.js";
import { log } from "../log.js";
import { clean } from "../text.js";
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
  #counts = { replies: sharedCount(), jobs: sharedCount() };
  #announced = true;
  #restingUntilS = -Infinity;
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
    this.#checks = gate.checks.filter((check) => needs?.includes(check.name) ?? true);
    this.#timeoutS = optional("timeout", asDuration, timeout);
    const all = needs ? [...new Set([...needs, ...(shape.bull ? ["redis"] : [])])] : null;
    const spec = { ...shape, timeoutS: this.#timeoutS, needs: all };
    link.send({ type: "added", consumer: this.#number, spec, counts: this.#counts });
    if (shape.bull) {
      this.#announced = false;
      void link.beat().then(() => (this.#announced = true));
    }
    gate.consumers.add(this);
    log(`watches the consumer of ${shape.queue}`);
  }

  /** Why it may take no job now, if it may not. */
  get heldBecause() {
    if (this.gate.draining) return "draining";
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
    this.gate.consumers.delete(this);
    this.link.send({ type: "removed", consumer: this.#number });
  }

  /**
   * Keep a BullMQ job's lock alive until `drop`.
   * @param {import("../messages.js").Claim} claim
   * @param {() => void} onLost
   */
  hold(claim, onLost) {
    const [job, { link }] = [++lastNumber, this];
    link.onLost.set(job, onLost);
    let slot = link.sharedJobs.put({ job, claim });
    return {
      /** For one that was `waiting`. Redis must hear, or a job that kills at once is never counted. */
      begin() {
        const former = slot;
        slot = link.sharedJobs.put({ job, claim: { ...claim, waiting: false } });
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
   * A job keeps its slot until its handler really returns, whatever its signal says.
   * @template T
   * @param {{ id?: unknown, name?: unknown }} what
   * @param {() => T} handler
   * @param {AbortController} [controller] Aborted at the timeout.
   * @returns {Promise<Awaited<T>>}
   */
  async run({ id, name = "" }, handler, controller) {
    const [consumer, job, timeoutS] = [this.#number, ++lastNumber, this.#timeoutS];
    const abort = () => controller?.abort(new DOMException(`over ${timeoutS}s`, "TimeoutError"));
    const timer = timeoutS && setTimeout(abort, Math.min(timeoutS * 1000, LONGEST_TIMER_MS));
    const slot = this.link.sharedJobs.put({ job, consumer, id: String(id), name: String(name) });
    this.#counts.jobs[0]++;
    this.inFlight++;
    this.gate.begunAtS.set(job, realS());
    try {
      return await handler();
    } finally {
      if (timer) clearTimeout(timer);
      this.inFlight--;
      this.gate.begunAtS.delete(job);
      this.link.sharedJobs.remove(slot);
    }
  }
}
