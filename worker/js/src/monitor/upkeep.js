// What the monitor does in Redis at each beat. An error of one step ends no other, and is no outage.
import { realS } from "../clock.js";
import { causeOfRedisError } from "../outages.js";
import { describe } from "../text.js";
import { BEAT_MS } from "./heartbeat.js";
import { readOrders } from "./orders/by-redis.js";

/** @import { WaitList } from "../../stalldog.js" */

export class Upkeep {
  /** @type {WaitList[]} */
  waitLists = [];
  /** @type {(() => void)[]} */
  #askers = [];
  #wake = () => {};
  #monitor;
  #redis;
  #heartbeat;

  /**
   * @param {import("./monitor.js").Monitor} monitor
   * @param {import("./redis.js").Redis} redis
   * @param {import("./heartbeat.js").Heartbeat} heartbeat
   */
  constructor(monitor, redis, heartbeat) {
    this.#monitor = monitor;
    this.#redis = redis;
    this.#heartbeat = heartbeat;
  }

  /**
   * Resolves when a beat that starts after this call has ended, well or badly.
   * @returns {Promise<void>}
   */
  beatSoon() {
    this.#wake();
    return new Promise((resolve) => this.#askers.push(resolve));
  }

  /** @param {import("./reading.js").Reading} reading */
  async run(reading) {
    while (!this.#heartbeat.signedOff) {
      const [startedS, askers] = [realS(), this.#askers.splice(0)];
      const result = await this.#runOnce().then(
        () => ({ error: null }),
        (error) => {
          this.#monitor.orders.cannotTell("redis");
          this.waitLists = [];
          return { error: describe(error), cause: causeOfRedisError(error) };
        },
      );
      reading.record({ ...result, latencyMs: (realS() - startedS) * 1000 });
      for (const resolve of askers) resolve();
      if (this.#askers.length) continue;
      await new Promise((resolve) => setTimeout((this.#wake = () => resolve(null)), BEAT_MS));
    }
  }

  async #runOnce() {
    const [{ orders, data, tell }, heartbeat] = [this.#monitor, this.#heartbeat];
    await this.#step("reading the watchdog's orders", () => readOrders(this.#redis, data, orders));
    heartbeat.leaseS =
      data.settings.leaseS ?? Math.min(10, Math.max(3, orders.timings.frozen_after_s / 2));
    await this.#step("the heartbeat", () => heartbeat.beat((job) => tell({ type: "lost", job })));
    await this.#step("rescuing jobs", () => heartbeat.rescue());
    await this.#step("reading the wait lists", () => this.#readWaitLists());
  }

  /**
   * @param {string} task
   * @param {() => Promise<unknown>} work
   */
  async #step(task, work) {
    const error = await work().then(
      () => null,
      (error) => {
        if (causeOfRedisError(error) !== "own") throw error;
        return describe(error);
      },
    );
    this.#monitor.problems.note(task, error);
  }

  async #readWaitLists() {
    const queues = [...this.#heartbeat.queues];
    /** @type {(number[] | string)[]} */
    const replies = await this.#redis.run("wait_lists", [], ...queues.map(([prefix]) => prefix));
    this.waitLists = replies.flatMap((reply, position) => {
      const [, queue] = queues[position];
      const unread = typeof reply === "string";
      this.#monitor.problems.note(`reading the wait list of ${queue}`, unread ? describe(reply) : null);
      if (unread) return [];
      const [waiting, ageMs, paused] = reply;
      return { queue, waiting, oldest_age_s: ageMs < 0 ? null : ageMs / 1000, paused: Boolean(paused) };
    });
  }
}
