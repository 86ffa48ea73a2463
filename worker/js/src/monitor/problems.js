// The side tasks of this process that fail. Each shows in the log once, and in `/health`.
import { awakeS, rounded } from "../clock.js";
import { log } from "../log.js";
import { clean } from "../text.js";

const MOST_SHOWN = 20;

export class Problems {
  /** @type {Map<string, { error: string, sinceS: number }>} */
  #failing = new Map();

  /**
   * @param {string} task
   * @param {string | null} error Null if it has worked.
   */
  note(task, error) {
    const before = this.#failing.get(task);
    if (error === null) {
      if (this.#failing.delete(task)) log(`${task} no longer fails`);
      return;
    }
    if (!before) log(`${task} fails: ${error}`);
    this.#failing.set(task, { error, sinceS: before?.sinceS ?? awakeS() });
  }

  /** @returns {import("../../stalldog.js").Problem[]} */
  read() {
    return [...this.#failing].slice(0, MOST_SHOWN).map(([task, { error, sinceS }]) => ({
      task: clean(task, 256),
      error,
      lasted_s: rounded(awakeS() - sinceS),
    }));
  }
}
