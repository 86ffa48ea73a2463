// What one of the app's threads says to the monitor's, and hears from it.
import { TICK_MS, within } from "../clock.js";
import { DEFAULT_TIMINGS } from "../local-fault.js";
import { log } from "../log.js";
import { SharedJobsWriter } from "../shared-jobs.js";
import { describe } from "../text.js";
import { whereabouts } from "./whereabouts.js";

/** @import { ToApp, ToMonitor } from "../messages.js" */

const LONGEST_BEAT_S = 15;

export class Link {
  /** @type {Map<number, () => void>} What to do if another process takes over a job, by its number. */
  onLost = new Map();
  /** As of the last `beat`. */
  stallAfterS = DEFAULT_TIMINGS.stall_after_s;
  sharedJobs = new SharedJobsWriter((memory) => this.send({ type: "slot", memory }));
  /** @type {string | null} Null until the monitor has said, in a worker thread. */
  bootId = null;
  /** Nobody listens any more. */
  closed = false;
  onDrain = () => {};
  onLeave = () => {};
  onClose = () => {};
  /** @type {((value?: unknown) => void)[]} */
  #beatAskers = [];
  /** @type {(() => void)[]} */
  #wantBootId = [];
  /** @type {NodeJS.Timeout | undefined} */
  #pulse;
  /** @type {(withHandlers: boolean) => Promise<import("../messages.js").Whereabouts | null>} */
  #readWhereabouts = async () => null;

  /**
   * It arrives even if this thread never yields again.
   * @param {ToMonitor} message
   */
  send(message) {
    if (!this.closed) this.post(message);
  }

  /** @param {ToMonitor} _message */
  post(_message) {
    throw new Error("a subclass says how");
  }

  /** @param {import("./gate.js").Gate} gate */
  keepPulse(gate) {
    const pulse = () => {
      for (const consumer of gate.consumers) consumer.onTick();
      const progress = new Map([...gate.consumers].map((consumer) => [consumer.number, consumer.progress()]));
      this.send({ type: "pulse", sandboxes: gate.sandboxes(), progress });
    };
    this.#readWhereabouts = (withHandlers) => whereabouts(gate, withHandlers);
    this.#pulse = setInterval(() => this.guard(pulse), TICK_MS).unref();
  }

  /**
   * For work whose error would be the app's undoing. What it reported could not be trusted afterwards.
   * @param {() => void} work
   */
  guard(work) {
    try {
      if (!this.closed) work();
    } catch (error) {
      this.close(describe(error));
    }
  }

  /** @param {(bootId: string) => void} use */
  withBootId(use) {
    if (this.bootId) use(this.bootId);
    else this.#wantBootId.push(() => this.withBootId(use));
  }

  /** Resolves when Redis has been told what this process now holds, or could not be. */
  async beat() {
    if (this.closed) return;
    this.send({ type: "beat" });
    await within(LONGEST_BEAT_S, new Promise((resolve) => this.#beatAskers.push(resolve))).catch(() => {});
  }

  /** @param {string} [why] */
  close(why) {
    if (this.closed) return;
    this.send({ type: "closed" });
    this.closed = true;
    clearInterval(this.#pulse);
    for (const resolve of this.#beatAskers.splice(0)) resolve();
    this.onClose();
    if (why) log(`no worker is watched: ${why}`);
  }

  /** @param {ToApp} message */
  receive(message) {
    switch (message.type) {
      case "started":
        this.bootId = message.bootId;
        return this.#wantBootId.splice(0).forEach((use) => use());
      case "beaten":
        this.stallAfterS = message.stallAfterS;
        return this.#beatAskers.shift()?.();
      case "lost":
        return this.onLost.get(message.job)?.();
      case "whereabouts":
        return void this.#readWhereabouts(message.withHandlers)
          .then((said) => this.send({ type: "whereabouts", said }))
          .catch(() => this.send({ type: "whereabouts", said: null }));
      case "drain":
        return this.onDrain();
      case "leave":
        return this.onLeave();
      case "closed":
        return this.close();
    }
  }
}
