// What a library is doing between a fetch and a handler, or after one. Each step should be brief.
// Their ages count turns of the event loop's pulse, so none grows while the loop is blocked or the
// process is stopped.
import { TICK_MS } from "../clock.js";
import { Chain } from "./chain.js";

/** @import { SlowStep, StepKind } from "../messages.js" */
/** @typedef {{ id?: unknown, name?: unknown, number?: number }} Subject With a number if it has a slot. */
/** @typedef {{ kind: StepKind, subject: Subject, slackS: number, sinceTick: number, earlier: Step | null, later: Step | null }} Step */

const MOST_REPORTED = 1000;

export class Steps {
  #ticks = 0;
  /** @type {Chain<Step>} */
  #open = new Chain();

  /**
   * @param {StepKind} kind
   * @param {Subject} subject
   * @param {number} slackS How long it may take before it is late.
   * @returns {Step}
   */
  open(kind, subject, slackS = 0) {
    const step = { kind, subject, slackS, sinceTick: this.#ticks, earlier: null, later: null };
    this.#open.add(step);
    return step;
  }

  /** @param {Step | null | undefined} step */
  close(step) {
    if (step) this.#open.delete(step);
  }

  /** @returns {SlowStep[]} Those that were open at the last call too. */
  tick() {
    const slow = [];
    for (const { kind, subject, slackS, sinceTick } of this.#open) {
      if (sinceTick === this.#ticks || slow.length === MOST_REPORTED) break;
      const { id = "", name = "", number } = subject;
      const ageS = ((this.#ticks - sinceTick) * TICK_MS) / 1000;
      slow.push({ kind, id: String(id), name: String(name), job: number, ageS, slackS });
    }
    this.#ticks++;
    return slow;
  }
}
