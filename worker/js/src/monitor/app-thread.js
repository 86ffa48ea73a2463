// The facts about one of the app's threads: its event loop, and the consumers that run on it.
import { existsSync } from "node:fs";
import { TICK_MS, awakeS } from "../clock.js";
import { SharedJobsReader } from "../shared-jobs.js";

const RECONNECT_S = 3;

export class AppThread {
  /** @type {Map<number, import("./meter.js").Meter>} */
  meters = new Map();
  /** @type {import("../messages.js").Sandbox[]} */
  sandboxes = [];
  sharedJobs = new SharedJobsReader();
  pulseAtS = awakeS();
  /** @type {((said: import("../messages.js").Whereabouts | null) => void) | null} */
  onWhereabouts = null;
  #orders;

  /**
   * @param {(message: import("../messages.js").ToApp) => void} tell
   * @param {import("./orders/standing.js").StandingOrders} orders
   * @param {import("../messages.js").Caller} [caller] Unless it is the main thread.
   */
  constructor(tell, orders, caller) {
    this.tell = tell;
    this.#orders = orders;
    this.task = caller?.task;
    this.threadId = caller?.threadId ?? 0;
  }

  /**
   * A thread that has yet to answer the last question is not asked again.
   * @param {boolean} withHandlers
   * @returns {Promise<import("../messages.js").Whereabouts | null>}
   */
  askWhereabouts(withHandlers) {
    if (!this.onWhereabouts) this.tell({ type: "whereabouts", withHandlers });
    return new Promise((resolve) => {
      this.onWhereabouts = (said) => {
        this.onWhereabouts = null;
        resolve(said);
      };
    });
  }

  /** A thread that is terminated has no last word. */
  get ended() {
    return this.task !== undefined && this.blockedS > 0 && !existsSync(`/proc/${this.task}`);
  }

  /** How long its event loop has gone without a turn. */
  get blockedS() {
    return Math.max(0, awakeS() - this.pulseAtS - TICK_MS / 1000);
  }

  /** Blocked for good, as far as anyone can tell. A job's own timeout buys it more time. */
  get wedged() {
    return this.blockedS > this.#orders.timings.frozen_after_s && !this.#mayBlock;
  }

  /** A blocked loop cannot end the jobs beside the one that blocks it, so they are not to blame. */
  get excused() {
    return this.blockedS > this.#orders.timings.stall_after_s / 2 && this.#hasTimeLeft;
  }

  get #mayBlock() {
    const { start_grace_s } = this.#orders.timings;
    return this.#hasTimeLeft || [...this.meters.values()].some((meter) => meter.starting(start_grace_s));
  }

  get #hasTimeLeft() {
    const { stall_after_s } = this.#orders.timings;
    return [...this.meters.values()].some((meter) => meter.hasTimeLeft(stall_after_s));
  }

  mirror() {
    const allowed = this.#mayBlock;
    const running = this.sharedJobs.read().filter((note) => "id" in note);
    for (const [number, meter] of this.meters) {
      meter.jobTimeouts = this.#orders.jobTimeouts;
      meter.mirror(running.filter((note) => note.consumer === number));
    }
    // The end of a job shows here before the loop's next pulse comes. The block that it was allowed is over.
    if (allowed && !this.#mayBlock) this.pulseAtS = awakeS();
  }

  /**
   * Call it at each tick, to take off its consumers' clocks what is not their doing.
   * @param {boolean} suspended Whether the whole process has just been.
   */
  makeAllowances(suspended) {
    const { stall_after_s, start_grace_s } = this.#orders.timings;
    const [meters, { blockedS }] = [[...this.meters.values()], this];
    const lostS = Math.min(blockedS, TICK_MS / 1000);
    const holders = meters.flatMap((meter) => meter.withTimeLeft(stall_after_s));
    for (const meter of meters) {
      // BullMQ takes a late reply for a dead connection, and needs a moment to make another.
      if (suspended) meter.excuse("just_thawed", RECONNECT_S);
      // A long computation silences every loop. It is judged as one thing, by `wedged`.
      if (blockedS > stall_after_s / 2) meter.excuse("event_loop_blocked");
      // Under a run of short blocks a fetch or a reconnection gets one step further with each.
      meter.discount(lostS);
      meter.credit(lostS, holders);
      if (meter.starting(start_grace_s)) meter.excuse("starting");
    }
  }
}
