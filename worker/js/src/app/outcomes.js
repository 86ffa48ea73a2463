// How one fetch loop's jobs have ended, by their names. The twin of the Python agent's outcomes.py.
import { realS } from "../clock.js";

/** @import { OutcomesReport, TaskRecord } from "../messages.js" */

const MOST_NAMES = 100;
const MOST_IDS = 100;
const MOST_REPORTED = 50;
const PERIOD_S = 300;
/** Of a text that is yet to be cleaned, which looks far ahead for the end of a password. */
const LONGEST_TEXT = 4400;

export class Outcomes {
  /** @type {Map<string, TaskRecord>} */
  #records = new Map();
  #failedInARow = 0;
  #failingSinceS = 0;
  #failedIds = new Set();
  #changed = false;
  #periodBeganS;
  #clock;

  constructor(clock = realS) {
    this.#clock = clock;
    this.#periodBeganS = clock();
  }

  /**
   * @param {string} name
   * @param {number} startedS
   */
  finished(name, startedS) {
    const record = this.#recordOf(name);
    record.finishedAtS = record.endedAtS = this.#clock();
    record.finished++;
    record.finishedInARow++;
    record.failedInARow = this.#failedInARow = 0;
    record.longestS = Math.max(record.longestS, record.endedAtS - startedS);
  }

  /**
   * One job that fails again and again says nothing of the process, so it counts once.
   * @param {string} name
   * @param {string} id
   * @param {unknown} error
   */
  failed(name, id, error) {
    const [record, nowS] = [this.#recordOf(name), this.#clock()];
    record.error = withKind(error).slice(0, LONGEST_TEXT);
    record.failed++;
    record.finishedInARow = 0;
    if (id && this.#failedIds.has(id) && record.failedInARow) return;
    record.failedAtS = record.endedAtS = nowS;
    if (this.#failedIds.size >= MOST_IDS) this.#failedIds.clear();
    this.#failedIds.add(id);
    if (!record.failedInARow++) record.failingSinceS = nowS;
    if (!this.#failedInARow++) this.#failingSinceS = nowS;
  }

  /** @returns {OutcomesReport | null} Null if it is as at the last call. */
  news() {
    const atS = this.#clock();
    if (atS - this.#periodBeganS > PERIOD_S) {
      this.#periodBeganS = atS;
      this.#changed = true;
      for (const record of this.#records.values()) [record.longestBeforeS, record.longestS] = [record.longestS, -1];
    }
    if (!this.#changed) return null;
    this.#changed = false;
    const tasks = this.#latest(MOST_REPORTED);
    return { atS, failedInARow: this.#failedInARow, failingSinceS: this.#failingSinceS, tasks };
  }

  /** @param {number} most */
  #latest(most) {
    return [...this.#records.values()].sort((one, other) => other.endedAtS - one.endedAtS).slice(0, most);
  }

  /** @param {string} name */
  #recordOf(name) {
    this.#changed = true;
    return this.#records.get(name) ?? this.#add(name);
  }

  /**
   * Some apps give each job a name of its own, so half of the names go at once.
   * @param {string} name
   */
  #add(name) {
    if (this.#records.size >= MOST_NAMES) {
      this.#records = new Map(this.#latest(MOST_NAMES / 2).map((record) => [record.name, record]));
    }
    /** @type {TaskRecord} */
    const record = {
      name,
      error: "",
      finished: 0,
      failed: 0,
      finishedInARow: 0,
      failedInARow: 0,
      finishedAtS: null,
      failedAtS: null,
      failingSinceS: 0,
      endedAtS: 0,
      longestS: -1,
      longestBeforeS: -1,
    };
    this.#records.set(name, record);
    return record;
  }
}

/** @param {unknown} error */
function withKind(error) {
  try {
    if (Object(error) !== error) return `Error: ${String(error)}`;
    const { name, message, code, constructor } = Object(error);
    // A subclass that sets no name of its own inherits "Error".
    const kind = String((error instanceof Error && name === "Error" ? constructor.name : name) || "Error");
    const text = String(message || code || "");
    return text.startsWith(kind) ? text : text ? `${kind}: ${text}` : kind;
  } catch {
    return "an error that cannot be read"; // Its getters and its `toString` are the app's code.
  }
}
