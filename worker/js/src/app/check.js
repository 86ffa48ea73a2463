// One of the app's dependency checks. It runs on the app's thread, since it uses the app's client.
import { setTimeout as sleep } from "node:timers/promises";
import { realS, within } from "../clock.js";
import { causeOfFailedCheck } from "../outages.js";
import { describe } from "../text.js";

const EVERY_MS = 1000;
const TIMEOUT_S = 2;
// A check that hangs for good must not be the last, nor may hung ones fill the app's pool.
const MOST_UNANSWERED = 3;

export class Check {
  /** @type {boolean | null} Null until the first check ends. */
  ok = null;
  /** The server refuses the check's new connection. Handlers that keep theirs may work on. */
  refusing = false;
  downAtS = -Infinity;
  #hasWorked = false;
  #unanswered = 0;
  /** @type {Promise<void> | null} */
  #running = null;
  #check;
  #link;

  /**
   * @param {string} name
   * @param {() => unknown} check
   * @param {import("./link.js").Link} link
   */
  constructor(name, check, link) {
    this.name = name;
    this.#check = check;
    this.#link = link;
    void this.#repeat();
  }

  /** Resolves when a check that starts after this call has ended. */
  async afresh() {
    await this.#running;
    await this.#join();
  }

  async #repeat() {
    for (;;) {
      await this.#join();
      await sleep(EVERY_MS, null, { ref: false });
    }
  }

  #join() {
    return (this.#running ??= this.#runOnce().finally(() => (this.#running = null)));
  }

  async #runOnce() {
    const startedS = realS();
    const { error, cause } = await within(TIMEOUT_S, this.#ask()).then(
      () => ({ error: null, cause: undefined }),
      (thrown) => ({ error: describe(thrown), cause: causeOfFailedCheck(thrown) }),
    );
    this.#hasWorked ||= error === null;
    // A login that has never worked says nothing of the server, so the check counts as none.
    const ok = error === null || (cause === "login" && !this.#hasWorked);
    if (this.ok === false || !ok) this.downAtS = realS();
    [this.ok, this.refusing] = [ok, !ok && cause !== "down"];
    const latencyMs = (realS() - startedS) * 1000;
    this.#link.send({ type: "checked", name: this.name, error, cause, latencyMs });
  }

  async #ask() {
    if (this.#unanswered >= MOST_UNANSWERED) throw new Error("the check hangs");
    this.#unanswered++;
    try {
      if ((await this.#check()) === false) throw new Error("the check returned false");
    } finally {
      this.#unanswered--;
    }
  }
}
