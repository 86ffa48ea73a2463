// The consumers that the app has closed while it lives on. That is its choice, and a fault only if it
// did so for an error and left jobs to wait. Their queues stay in sight.
import { awakeS } from "../clock.js";

/** @import { Consumer } from "../../stalldog.js" */
/** @import { Meter } from "./meter.js" */

const MOST_KEPT = 20;

export class ClosedConsumers {
  /** @type {{ meter: Meter, atS: number, forError: boolean }[]} */
  #closed = [];

  get meters() {
    return this.#closed.map(({ meter }) => meter);
  }

  get forErrors() {
    return this.#closed.flatMap(({ meter, forError }) => (forError ? meter : []));
  }

  /**
   * @param {Meter} meter
   * @param {Meter[]} open
   * @param {boolean} forError
   */
  add(meter, open, forError) {
    if (open.some((other) => sameQueue(meter, other))) return;
    meter.follow({ steps: [], outcomes: { ...meter.outcomes, failedInARow: 0 } }, 0);
    meter.mirror([]);
    meter.pause("closed", Infinity);
    this.#closed = [...this.#closed.slice(1 - MOST_KEPT), { meter, atS: awakeS(), forError }];
  }

  /** @param {Meter} added */
  reopened(added) {
    this.#closed = this.#closed.filter(({ meter }) => !sameQueue(meter, added));
  }

  /**
   * Those whose jobs wait, or all of them if they were the last.
   * @param {(meter: Meter) => Consumer} read
   * @param {boolean} anyOpen
   * @param {number} graceS For the app to exit after an error, or to make a new worker.
   * @returns {Consumer[]}
   */
  read(read, anyOpen, graceS) {
    const hasWork = (/** @type {Meter} */ { broker, spec }) => spec.bull && broker?.waitLists.get(spec.bull.prefix)?.waiting;
    return this.#closed.flatMap(({ meter, atS, forError }) => {
      if (!hasWork(meter)) return anyOpen ? [] : read(meter);
      return { ...read(meter), running: !forError || awakeS() - atS < graceS };
    });
  }
}

/** @type {(one: Meter, other: Meter) => boolean} */
const sameQueue = (one, other) => one.spec.queue === other.spec.queue && one.spec.bull?.prefix === other.spec.bull?.prefix;
