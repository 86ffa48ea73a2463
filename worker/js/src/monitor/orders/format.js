// Orders and grants of format 1, as docs/reference/formats.md has them.
// Each reader throws on anything else.
import { DEFAULT_TIMINGS } from "../../local-fault.js";
import { MODES } from "../../values.js";

/** @typedef {ReturnType<typeof asOrders>} Orders */
/** @typedef {ReturnType<typeof asGrant>} Grant */

const LONGEST_ID = 64;

/** @param {unknown} value */
export function asOrders(value) {
  const { modes, timings, watchdog_alive_s, may_exit = true, job_timeouts = {}, watchdog_id } = asObject(value);
  expect(Array.isArray(modes) && typeof may_exit === "boolean");
  const given = { ...DEFAULT_TIMINGS, ...asObject(timings) };
  const known = Object.entries(given).filter(([name]) => Object.hasOwn(DEFAULT_TIMINGS, name));
  for (const [, timing] of known) asNumber(timing);
  const limits = Object.entries(asObject(job_timeouts)).filter(([, limitS]) => asNumber(limitS) > 0);
  return {
    modes: /** @type {unknown[]} */ (modes).map(asLayer),
    timings: /** @type {import("../../local-fault.js").Timings} */ (Object.fromEntries(known)),
    watchdog_alive_s: asNumber(watchdog_alive_s),
    may_exit: Boolean(may_exit),
    job_timeouts: /** @type {Map<string, number>} */ (new Map(limits)),
    // No decision rests on it, so a wrong one does not spoil the orders.
    watchdog_id: typeof watchdog_id === "string" && [...watchdog_id].length <= LONGEST_ID ? watchdog_id : null,
  };
}

/** @param {unknown} value */
export function asGrant(value) {
  const { for_s, stop_grace_s, failing } = asObject(value);
  const graceS = stop_grace_s == null ? null : asNumber(stop_grace_s);
  return { for_s: asNumber(for_s), stop_grace_s: graceS, failing: failing === true };
}

/** @param {unknown} value */
function asLayer(value) {
  const { mode, for_s } = asObject(value);
  expect(MODES.includes(mode));
  return { mode: String(mode), for_s: for_s == null ? null : asNumber(for_s) };
}

/** @param {unknown} value */
function asObject(value) {
  expect(typeof value === "object" && value !== null && !Array.isArray(value));
  return /** @type {Record<string, any>} */ (value);
}

/** @param {unknown} value */
function asNumber(value) {
  expect(Number.isFinite(value));
  return Number(value);
}

/** @param {boolean} holds */
function expect(holds) {
  if (!holds) throw new TypeError("not of format 1");
}
