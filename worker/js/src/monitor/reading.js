// The latest word on one dependency.
import { awakeS, rounded } from "../clock.js";
import { log } from "../log.js";

export class Reading {
  /** @type {{ error: string | null, latencyMs: number } | null} */
  #last = null;
  /** @type {number | null} */
  #downAtS = null;

  /** @param {string} name */
  constructor(name) {
    this.name = name;
  }

  /** @param {{ error: string | null, latencyMs: number }} result */
  record(result) {
    const [wasDown, isDown] = [this.#last?.error != null, result.error !== null];
    if (isDown !== wasDown) log(`${this.name} is ${isDown ? `down: ${result.error}` : "back"}`);
    if (isDown || wasDown) this.#downAtS = awakeS();
    this.#last = result;
  }

  /** @returns {import("../../stalldog.js").Dependency | null} Null until the first check ends. */
  read() {
    if (!this.#last) return null;
    const { error, latencyMs } = this.#last;
    if (error !== null) return { ok: false, latency_ms: null, error, last_down_age_s: 0 };
    const ageS = this.#downAtS === null ? null : rounded(awakeS() - this.#downAtS);
    return { ok: true, latency_ms: rounded(latencyMs), error, last_down_age_s: ageS };
  }
}
