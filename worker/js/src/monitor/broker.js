// One Redis that holds queues, and what the monitor does there at each beat. An error of one step
// ends no other, and is no outage.
import { TICK_MS, realS } from "../clock.js";
import { causeOfRedisError } from "../outages.js";
import { describe } from "../text.js";
import { Batch } from "./batch.js";
import { BEAT_MS, Heartbeat } from "./heartbeat.js";
import { readOrders } from "./orders/by-redis.js";
import { Reading } from "./reading.js";
import { Redis } from "./redis.js";

/** @import { WaitList } from "../../stalldog.js" */
/** @import { Server } from "../messages.js" */
/** @typedef {Redis | Batch} Asker */

/** The server that the watchdog knows by this name too, and the one that may hold its orders. */
export const FIRST_BROKER = "redis";
/** With no heartbeat to keep, and while the replies that the workers get show Redis to be up. */
const CALM_REST_MS = 1250;
const LATE_AFTER_MS = 1000;
/** In the set of delayed jobs. */
const SCORE_OF_A_MS = 4096;

/**
 * With no login in it.
 * @param {Server} server
 */
export function placeOf({ address, sentinel, database }) {
  const place = sentinel ? `${sentinel.master}@${placesOf(sentinel.servers)}` : (address.path ?? `${address.host}:${address.port}`);
  return database ? `${place}/${database}` : place;
}

/** @type {(servers: Server[]) => string} */
const placesOf = (servers) => servers.map(placeOf).sort().join();

export class Broker {
  /** @type {Map<string, WaitList>} By key prefix. */
  waitLists = new Map();
  #stopped = false;
  #hungUp = false;
  /** @type {(() => void)[]} */
  #askers = [];
  #wake = () => {};
  #monitor;
  #redis;

  /**
   * @param {string} name As a dependency.
   * @param {Server} server
   * @param {import("./monitor.js").Monitor} monitor
   */
  constructor(name, server, monitor) {
    const { settings, bootId } = monitor.data;
    this.#monitor = monitor;
    this.#redis = new Redis(server);
    this.#redis.onClose = () => (this.#hungUp = true);
    this.name = name;
    this.reading = new Reading(name, monitor.problems);
    this.heartbeat = settings.writes ? new Heartbeat(this.#redis, settings, bootId, () => this.#held()) : null;
  }

  /**
   * Resolves when a beat that starts after this call has ended, well or badly.
   * @returns {Promise<void>}
   */
  beatSoon() {
    this.#wake();
    return new Promise((resolve) => this.#askers.push(resolve));
  }

  async run() {
    while (!this.#stopped && !this.heartbeat?.signedOff) {
      const [startedS, askers] = [realS(), this.#askers.splice(0)];
      // What has killed the worker's connection may have killed ours. That is no outage.
      const mayRetry = !this.heartbeat && this.reading.read()?.ok;
      const attempt = () => this.#runOnce();
      const result = await (mayRetry ? attempt().catch(attempt) : attempt()).then(
        () => ({ error: null }),
        (error) => {
          if (this.name === FIRST_BROKER) this.#monitor.orders.cannotTell("redis");
          this.waitLists.clear();
          return { error: describe(error), cause: causeOfRedisError(error) };
        },
      );
      this.reading.record({ ...result, latencyMs: (realS() - startedS) * 1000 });
      for (const resolve of askers) resolve();
      if (this.#askers.length) continue;
      await this.#rest();
    }
  }

  async #rest() {
    const sleep = (/** @type {number} */ ms) => new Promise((resolve) => setTimeout((this.#wake = () => resolve(null)), ms));
    const calmMs = this.heartbeat ? 0 : Math.min(CALM_REST_MS, this.#monitor.orders.timings.interval_s * 1000);
    const isCalm = () => this.reading.read()?.ok && !(this.#hungUp || this.#monitor.isInDoubt || this.#askers.length);
    await sleep(BEAT_MS);
    for (let restedMs = BEAT_MS; restedMs < calmMs && isCalm(); restedMs += TICK_MS) await sleep(TICK_MS);
    this.#hungUp = false;
  }

  /** The process and its jobs go on without us. */
  async stop() {
    this.#stopped = true;
    await this.heartbeat?.withdraw();
  }

  /** @returns {import("../messages.js").Held[]} */
  #held() {
    return this.#monitor.threads.flatMap(({ sharedJobs, meters }) => {
      const held = sharedJobs.read().filter((note) => "claim" in note);
      return held.filter((note) => (meters.get(note.consumer)?.broker ?? this) === this);
    });
  }

  async #runOnce() {
    const [{ orders, data, threads }, { heartbeat }] = [this.#monitor, this];
    if (!heartbeat) return this.#onlyLook();
    await this.#readOrders(this.#redis);
    /** @param {import("../messages.js").Held} note */
    const onLost = (note) => threads.find((it) => it.sharedJobs.read().includes(note))?.tell({ type: "lost", job: note.job });
    heartbeat.leaseS = data.settings.leaseS ?? Math.min(10, Math.max(3, orders.timings.frozen_after_s / 2));
    await this.#step("the heartbeat", () => heartbeat.beat(onLost));
    await this.#step("rescuing jobs", () => heartbeat.rescue());
    await this.#lookAtWaitLists(this.#redis);
  }

  async #onlyLook() {
    const batch = new Batch(this.#redis);
    // All of them end first, or late orders could undo what follows from an outage.
    const steps = await Promise.allSettled([this.#readOrders(batch), this.#tryAWrite(batch), this.#lookAtWaitLists(batch)]);
    for (const step of steps) if (step.status === "rejected") throw step.reason;
  }

  /** @param {Asker} redis */
  async #readOrders(redis) {
    if (this.name !== FIRST_BROKER) return;
    const { orders, data } = this.#monitor;
    // The app's Redis user may have no right to our keys, which a guest can do without.
    const unlessForbidden = (/** @type {Error} */ error) => {
      if (this.heartbeat || !error.message.startsWith("NOPERM")) throw error;
    };
    await this.#step("reading the watchdog's orders", () => readOrders(/** @type {Redis} */ (redis), data, orders).catch(unlessForbidden));
  }

  /** @param {Asker} redis */
  #lookAtWaitLists(redis) {
    return this.#step("reading the wait lists", () =>
      this.#readWaitLists(redis).catch((error) => {
        this.waitLists.clear(); // Or a queue that was paused would excuse its workers for good.
        throw error;
      }),
    );
  }

  /**
   * @param {string} task
   * @param {() => Promise<unknown>} work
   */
  async #step(task, work) {
    const error = await work().then(() => null, unlessOutage);
    this.#monitor.problems.note(this.name === FIRST_BROKER ? task : `${task} in ${this.name}`, error);
  }

  /**
   * It writes nothing. A Redis that is full or read-only still refuses it, as it does every fetch.
   * @param {Asker} redis
   */
  async #tryAWrite(redis) {
    const key = `${this.#monitor.data.settings.namespace}:v1:nothing`;
    await redis.command("SET", key, "", "XX").catch(unlessOutage);
  }

  /** @param {Asker} redis */
  async #readWaitLists(redis) {
    const { meters, closed } = this.#monitor;
    const specs = [...meters, ...closed.meters].filter((meter) => meter.broker === this).map((meter) => meter.spec);
    const queues = [...new Map(specs.flatMap(({ queue, bull }) => (bull ? [[bull.prefix, { queue, ...bull }]] : []))).values()];
    // Bull keeps its lists as BullMQ does, but says in a key of its own that a queue is paused.
    const hasBull = queues.some(({ library }) => library === "bull");
    /** @type {[(number[] | string)[], unknown[]]} */
    const [replies, flags] = await Promise.all([
      redis.run("wait_lists", [], ...queues.map(({ prefix }) => prefix)),
      hasBull ? redis.command("MGET", ...queues.map((it) => `${it.prefix}meta-paused`)) : [],
    ]);
    /** @type {Map<string, WaitList>} */
    const waitLists = new Map();
    for (const [position, reply] of replies.entries()) {
      const { queue, prefix, library } = queues[position];
      const unread = typeof reply === "string";
      this.#monitor.problems.note(`reading the wait list of ${queue}`, unread ? describe(reply) : null);
      if (unread) continue;
      const [waiting, ageMs, paused] = reply;
      const oldest_age_s = ageMs < 0 ? null : ageMs / 1000;
      // In BullMQ a fetch takes a due job, which so only waits for a slot. In Bull a timer must move it.
      const late = library === "bull" && ageMs > LATE_AFTER_MS ? await this.#readLate(prefix) : null;
      waitLists.set(prefix, { queue, waiting, oldest_age_s, paused: Boolean(paused || flags[position]), ...late });
    }
    this.waitLists = waitLists;
  }

  /** @param {string} prefix */
  async #readLate(prefix) {
    const key = `${prefix}delayed`;
    const [, firstScore] = await this.#redis.command("ZRANGE", key, "0", "0", "WITHSCORES");
    if (!firstScore) return null;
    const [seconds, micros] = await this.#redis.command("TIME");
    const nowMs = seconds * 1000 + Math.floor(micros / 1000);
    const late = await this.#redis.command("ZCOUNT", key, "0", String((nowMs - LATE_AFTER_MS) * SCORE_OF_A_MS));
    return late ? { late, late_s: Math.max(0, nowMs - Math.floor(firstScore / SCORE_OF_A_MS)) / 1000 } : null;
  }
}

/** @param {unknown} error */
function unlessOutage(error) {
  if (causeOfRedisError(error) !== "own") throw error;
  return describe(error);
}
