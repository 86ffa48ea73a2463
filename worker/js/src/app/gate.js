// What all of a process's consumers share: whether they may take another job.

export class Gate {
  draining = false;
  /** For one job that must run alone. */
  reserved = false;
  /** Fetches under way, and jobs between their fetch and their end. */
  busy = 0;
  /** @type {Set<import("./consumer.js").Consumer>} */
  consumers = new Set();

  /** @param {import("./check.js").Check[]} checks */
  constructor(checks) {
    this.checks = checks;
  }

  sandboxes() {
    return [...this.consumers].flatMap((consumer) => consumer.sandboxes());
  }
}
