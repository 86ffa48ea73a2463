// The latest word on one dependency.
import { awakeS, rounded } from "../clock.js";
import { log } from "../log.js";

/** @import { Checked } from "../messages.js" */

export class Reading {
  /** The check cannot work as it is configured, and counts as none. */
  misconfigured = false;
  /** @type {string | null} Why it does not get as far as the server, and so would see no outage. */
  cannotTry = null;
  /** @type {Checked | null} */
  #last = null;
  /** @type {number | null} */
  #downAtS = null;
  #hasWorked = false;
  #problems;

  /**
   * @param {string} name
   * @param {import("./problems.js").Problems} problems
   */
  constructor(name, problems) {
    this.name = name;
    this.#problems = problems;
  }

  /** @param {Checked} result */
  record(result) {
    const { error, cause } = result;
    this.#hasWorked ||= error === null;
    this.cannotTry = cause === "setting" ? error : null;
    // A login that has worked is not ours to blame: the server has changed.
    this.misconfigured = cause === "setting" || (cause === "login" && !this.#hasWorked);
    const [wasDown, isDown] = [this.#last?.error != null, error !== null && !this.misconfigured];
    if (!isDown) this.#problems.note(`the probe of ${this.name}`, error);
    if (isDown !== wasDown) log(`${this.name} is ${isDown ? `down: ${error}` : "back"}`);
    if (isDown || wasDown) this.#downAtS = awakeS();
    this.#last = this.misconfigured ? null : result;
  }

  /** @returns {import("../../stalldog.js").Dependency | null} Null until a check has had a result. */
  read() {
    if (!this.#last) return null;
    const { error, cause, latencyMs } = this.#last;
    if (error !== null) {
      return { ok: false, latency_ms: null, error, last_down_age_s: 0, refusing: cause !== "down" };
    }
    const ageS = this.#downAtS === null ? null : rounded(awakeS() - this.#downAtS);
    return { ok: true, latency_ms: rounded(latencyMs), error, last_down_age_s: ageS, refusing: false };
  }
}
