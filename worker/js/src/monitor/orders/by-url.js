// Asks the watchdog at `WATCHDOG_URL` for its orders.
import { inTime, realS } from "../../clock.js";
import { describe } from "../../text.js";
import { ConfigError } from "../../values.js";
import { Addresses, NoAnswer, get } from "./http.js";

/** @import { Reply } from "./standing.js" */

const TASK = "asking the watchdog for orders";
const EVERY_S = 1.5;
/** For what may pass by itself, such as a watchdog's restart. A `ConfigError` shows at once. */
const TRIES_TO_PASS = 3;
const GOODBYE_S = 0.4;

export class OrdersByUrl {
  #addresses = new Addresses();
  #askedAtS = -Infinity;
  #asking = false;
  #failedTries = 0;
  #data;
  #standing;
  #problems;

  /**
   * @param {import("../../messages.js").MonitorData} data
   * @param {import("./standing.js").StandingOrders} standing
   * @param {import("../problems.js").Problems} problems
   */
  constructor(data, standing, problems) {
    this.#data = data;
    this.#standing = standing;
    this.#problems = problems;
  }

  /**
   * Call it at each tick.
   * @param {boolean} faulty If so a grant may be waiting, and each tick asks.
   */
  async askIfDue(faulty) {
    const { watchdog, watchdogProblem } = this.#data.settings;
    if (!watchdog) return this.#problems.note(TASK, watchdogProblem);
    const everyS = faulty ? 0 : Math.min(EVERY_S, this.#standing.timings.interval_s);
    if (this.#asking || realS() - this.#askedAtS < everyS) return;
    this.#asking = true;
    this.#askedAtS = realS();
    try {
      this.#standing.heard("url", this.#askedAtS, await this.#askEach(watchdog));
      this.#failedTries = 0;
      this.#problems.note(TASK, null);
    } catch (error) {
      if (error instanceof NoAnswer) this.#standing.heard("url", this.#askedAtS, null);
      else this.#standing.cannotTell("url");
      const lasting = ++this.#failedTries >= TRIES_TO_PASS || error instanceof ConfigError;
      if (lasting) this.#problems.note(TASK, describe(error));
    } finally {
      this.#asking = false;
    }
  }

  /** Tell each watchdog that this process ends on purpose. No look-up is waited for. */
  async sayGoodbye() {
    const { watchdog } = this.#data.settings;
    if (!watchdog) return;
    const say = (/** @type {string} */ address) => get(watchdog, address, `${this.#path}&leaving=1`, watchdog.token);
    await inTime(GOODBYE_S, Promise.allSettled(this.#addresses.known.map(say))).catch(() => {});
  }

  get #path() {
    const { settings, bootId } = this.#data;
    return `/orders?${new URLSearchParams({ boot_id: bootId, replica: settings.replicaId, service: settings.service })}`;
  }

  /**
   * One name may stand for two watchdogs, of which one stands by.
   * @param {NonNullable<import("../../settings.js").Settings["watchdog"]>} watchdog
   * @returns {Promise<Reply>}
   */
  async #askEach(watchdog) {
    const { addresses, fresh } = await this.#addresses.of(watchdog.host);
    const errors = [];
    for (const address of addresses) {
      try {
        return asReply(await get(watchdog, address, this.#path, watchdog.token));
      } catch (error) {
        errors.push(error);
      }
    }
    // Silence at an old address proves nothing: the watchdog may have moved.
    if (!fresh) errors.push(new Error(`looking up ${watchdog.host} takes too long`));
    throw errors.find((error) => !(error instanceof NoAnswer)) ?? errors[0];
  }
}

/**
 * @param {{ status: number, body: string }} answer
 * @returns {Reply}
 */
function asReply({ status, body }) {
  if (status === 401 || status === 403) throw new ConfigError("the watchdog refuses WATCHDOG_TOKEN");
  const { role, age_s, orders, grant } = fieldsOf(body);
  if (role === "standby") throw new Error("only a standby answers at WATCHDOG_URL");
  if (status === 200 && Number.isFinite(age_s) && orders !== undefined) return { ageS: age_s, orders, grant };
  throw new ConfigError(
    `WATCHDOG_URL gives no orders (HTTP ${status}); it must be the watchdog's listen address, ` +
      "and the watchdog must be as new as this replica",
  );
}

/** @param {string} body */
function fieldsOf(body) {
  try {
    return Object(JSON.parse(body));
  } catch {
    return {};
  }
}
