// The orders in force: a replica's mode, its timings, and its leave to exit. It does no I/O. The twin
// of the Python agent's orders/standing.py, held to the same table of cases.
import { realS } from "../../clock.js";
import { DEFAULT_TIMINGS } from "../../local-fault.js";
import { redisPlace, watchdogPlace } from "../../urls.js";
import { asGrant, asOrders } from "./format.js";

/** @typedef {"url" | "redis"} Via */
/** @typedef {{ ageS: number, orders: unknown, grant: unknown }} Reply From JSON, and not yet checked. */

/** @type {Via[]} */
const VIAS = ["url", "redis"];
/** A watchdog that restarts closes its port for a moment, but leaves its orders in Redis. */
const FIRST_WAIT_S = 10;
const LONGEST_READ_S = 4;

class Channel {
  /** @type {import("./format.js").Orders | null} */
  orders = null;
  /** @type {import("./format.js").Grant | null} */
  grant = null;
  writtenAtS = -Infinity;
  askedAtS = -Infinity;
  answeredAtS = -Infinity;
  /** @type {number | null} */
  listeningSinceS = null;
  hasBeenLive = false;

  /** @param {number} nowS */
  isLive(nowS) {
    return this.orders !== null && nowS - this.writtenAtS <= this.orders.watchdog_alive_s;
  }
}

/** Keeps the last orders that it read, through an outage or a Redis that lost its keys. */
export class StandingOrders {
  #channels = { url: new Channel(), redis: new Channel() };
  /** @type {Via | null} */
  #inForce = null;
  #settings;
  #clock;

  /** @param {import("../../settings.js").Settings} settings */
  constructor(settings, clock = realS) {
    this.#settings = settings;
    this.#clock = clock;
    const url = settings.watchdogProblem ? "(not usable)" : settings.watchdog && watchdogPlace(settings.watchdog);
    /** @type {import("../../../stalldog.js").Listens} */
    this.listens = { namespace: settings.namespace, url, redis: null };
    if (settings.redis) this.listenToRedis(settings.redis);
    this.timings = { ...DEFAULT_TIMINGS, ...settings.ownTimings };
  }

  /**
   * The replica has learned of a Redis. It looks for orders only in the first.
   * @param {import("../../messages.js").Server} server
   */
  listenToRedis(server) {
    this.listens.redis ??= redisPlace(server);
  }

  get mode() {
    const { orders, writtenAtS } = this.#channel;
    if (!orders) return this.#settings.mode;
    const ageS = this.#clock() - writtenAtS;
    return orders.modes.find(({ for_s }) => ageS < (for_s ?? Infinity))?.mode ?? "alert-only";
  }

  get mayExit() {
    return ["self-exit", "auto"].includes(this.mode) && (this.#channel.orders?.may_exit ?? true);
  }

  /** @returns {Map<string, number>} */
  get jobTimeouts() {
    return this.#channel.orders?.job_timeouts ?? new Map();
  }

  get grant() {
    const { grant, writtenAtS } = this.#channel;
    return grant && this.#clock() - writtenAtS < grant.for_s ? grant : null;
  }

  /** How it hears a watchdog that is alive, if it does. */
  get via() {
    return this.#channel.isLive(this.#clock()) ? this.#inForce : null;
  }

  get watchdogId() {
    return this.via && (this.#channel.orders?.watchdog_id ?? null);
  }

  /** It hears a watchdog by URL, and nothing shows that its Redis is that watchdog's too. */
  get redisIsForeign() {
    const { url, redis } = this.#channels;
    return url.orders !== null && this.listens.redis !== null && !redis.hasBeenLive;
  }

  /** Is there no watchdog to ask? Only after listening for as long as one may be quiet. */
  get alone() {
    return VIAS.filter((via) => this.listens[via]).every((via) => {
      const { orders, listeningSinceS, askedAtS, writtenAtS } = this.#channels[via];
      if (listeningSinceS === null) return false;
      const firstS = via === "url" ? FIRST_WAIT_S : 2 * this.timings.interval_s;
      return askedAtS - Math.max(listeningSinceS, writtenAtS) > (orders?.watchdog_alive_s ?? firstS);
    });
  }

  /**
   * @param {Via} via
   * @param {number} askedAtS
   * @param {Reply | null} reply Null if nobody is there: Redis has no orders, or nothing answers at the URL.
   */
  heard(via, askedAtS, reply) {
    const [channel, nowS] = [this.#channels[via], this.#clock()];
    const suspended = askedAtS - channel.answeredAtS > this.timings.stall_after_s;
    if (channel.listeningSinceS === null || suspended) channel.listeningSinceS = askedAtS;
    channel.grant = null;
    if (reply) {
      try {
        channel.orders = asOrders(reply.orders);
        channel.grant = reply.grant == null ? null : asGrant(reply.grant);
      } catch {
        // Someone is in charge, in words we do not know. Stay, and call nothing down.
        channel.orders = { ...asOrders({ modes: [], timings: {}, watchdog_alive_s: 60 }), timings: this.timings };
      }
      channel.writtenAtS = askedAtS - Math.max(0, reply.ageS);
      channel.hasBeenLive ||= channel.isLive(nowS);
    }
    channel.askedAtS = askedAtS;
    channel.answeredAtS = Math.min(nowS, askedAtS + LONGEST_READ_S);
    this.#choose();
  }

  /**
   * Redis is away, or what answers at the URL gives no orders. A watchdog may be there.
   * @param {Via} via
   */
  cannotTell(via) {
    const channel = this.#channels[via];
    channel.listeningSinceS = channel.grant = null;
    this.#choose();
  }

  get #channel() {
    return this.#inForce ? this.#channels[this.#inForce] : new Channel();
  }

  /** The URL names one watchdog, while anybody's may write to a Redis. */
  #choose() {
    const { url, redis } = this.#channels;
    const via = url.isLive(this.#clock()) || url.writtenAtS >= redis.writtenAtS ? "url" : "redis";
    const { orders } = this.#channels[via];
    if (!orders) return;
    this.#inForce = via;
    this.timings = { ...orders.timings, ...this.#settings.ownTimings };
  }
}
