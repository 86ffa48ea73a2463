// What all of a thread's consumers share: whether they may take another job.
import { Chain } from "./chain.js";

export class Gate {
  draining = false;
  /** A job on its last try has its turn. No two of them ever run together. */
  hasSuspect = false;
  /** Those that wait for theirs. */
  suspectsWaiting = 0;
  /** For that job to run alone. */
  reservedUntilS = -Infinity;
  /** @type {Chain<import("./consumer.js").Run>} The jobs that have a slot. */
  runs = new Chain();
  /** @type {import("./consumer.js").Run | null} The one whose handler is being called at this moment. */
  beginning = null;
  /** @type {WeakSet<object>} The pools of sandboxes that are followed. */
  pools = new WeakSet();
  /** Fetches under way, and jobs between their fetch and their end. */
  busy = 0;
  /** @type {Set<import("./consumer.js").Consumer>} */
  consumers = new Set();

  /**
   * @param {import("./check.js").Check[]} checks
   * @param {{ holds: boolean }} rights Without `holds`, only a self-exit keeps a job from being taken,
   *   and none is handed back.
   */
  constructor(checks, { holds }) {
    this.checks = checks;
    this.holds = holds;
  }

  /** For good. */
  open() {
    this.holds = this.draining = false;
  }

  sandboxes() {
    return [...this.consumers].flatMap((consumer) => consumer.sandboxes());
  }
}
