// What the watchdog has told this process, through Redis: its mode, timings and leave to exit. The
// last orders stand through an outage, or a Redis that lost its keys.
import { realS } from "../clock.js";
import { log } from "../log.js";
import { DEFAULT_TIMINGS } from "../local-fault.js";
import { MODES } from "../settings.js";

/**
 * @typedef {object} Published
 * @property {{ mode: string, for_s?: number | null }[]} modes
 * @property {boolean} [may_exit]
 * @property {Partial<import("../local-fault.js").Timings>} timings
 * @property {number} watchdog_alive_s
 */
/** @typedef {{ for_s: number, stop_grace_s?: number | null }} Grant */

export class Orders {
  #settings;
  #fields;
  /** @type {Published | null} */
  #orders = null;
  /** @type {Grant | null} */
  #grant = null;
  #writtenAtS = -Infinity;
  /** @type {number | null} */
  #readingSinceS = null;
  #readAtS = -Infinity;

  /**
   * @param {import("../settings.js").Settings} settings
   * @param {string} bootId
   */
  constructor(settings, bootId) {
    const { replicaId, service } = settings;
    this.#settings = settings;
    this.#fields = [`grant:${bootId}`, `replica:${replicaId}`, `service:${service}`, "default"];
    this.timings = { ...DEFAULT_TIMINGS, ...settings.ownTimings };
  }

  get mode() {
    if (!this.#orders) return this.#settings.mode;
    const ageS = realS() - this.#writtenAtS;
    return this.#orders.modes.find(({ for_s }) => ageS < (for_s ?? Infinity))?.mode ?? "alert-only";
  }

  get mayExit() {
    return ["self-exit", "auto"].includes(this.mode) && (this.#orders?.may_exit ?? true);
  }

  get grant() {
    return this.#grant && realS() - this.#writtenAtS < this.#grant.for_s ? this.#grant : null;
  }

  /** Is there no watchdog to ask? Only after listening for as long as one may be quiet. */
  get alone() {
    if (!this.#settings.redis) return true;
    if (this.#readingSinceS === null) return false;
    const quietS = this.#readAtS - Math.max(this.#readingSinceS, this.#writtenAtS);
    return quietS > (this.#orders?.watchdog_alive_s ?? 2 * this.timings.interval_s);
  }

  /** @param {Pick<import("./redis.js").Redis, "run">} redis */
  async refresh(redis) {
    const [askedAtS, mode] = [realS(), this.mode];
    const key = `${this.#settings.namespace}:v1:orders`;
    const [ageMs, orders, grant] = await redis.run("read_orders", [key], ...this.#fields);
    if (this.#readingSinceS === null || askedAtS - this.#readAtS > this.timings.stall_after_s) {
      this.#readingSinceS = askedAtS;
    }
    this.#grant = null;
    if (orders) {
      this.#writtenAtS = askedAtS - Math.max(0, ageMs) / 1000;
      try {
        this.#orders = decodeOrders(orders);
        this.#grant = grant ? JSON.parse(grant) : null;
      } catch {
        // Someone is in charge, in words we do not know. Stay, and do not call Redis down.
        this.#orders = { modes: [], timings: this.timings, watchdog_alive_s: 60 };
      }
      this.timings = { ...DEFAULT_TIMINGS, ...this.#orders.timings, ...this.#settings.ownTimings };
    }
    this.#readAtS = askedAtS;
    if (this.mode !== mode) log(`mode is now ${this.mode}`);
  }

  lostContact() {
    this.#readingSinceS = this.#grant = null;
  }
}

/** @param {string} text */
function decodeOrders(text) {
  /** @type {Published} */
  const orders = JSON.parse(text);
  const { modes, timings, watchdog_alive_s } = orders;
  const known = Object.entries(timings).filter(([name]) => name in DEFAULT_TIMINGS);
  const numbers = [watchdog_alive_s, ...known.map(([, value]) => value)];
  if (modes.every(({ mode }) => MODES.includes(mode)) && numbers.every(Number.isFinite)) return orders;
  throw new TypeError("not orders of format 1");
}
