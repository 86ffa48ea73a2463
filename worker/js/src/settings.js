// A replica's settings: the variables of the Python agent, held to the same table of cases.
import { hostname } from "node:os";
import { asRedisUrl, asWatchdogUrl } from "./urls.js";
import { asBool, asCount, asDuration, asMode, asName, asPort, asSeconds, setting, variable } from "./values.js";

/** @typedef {ReturnType<typeof readSettings>} Settings */
/** @typedef {<T>(name: string, parse: (text: string) => T) => T | null} Read */

const DEFAULT_PORT = 4002;
const SECRET = ["redisUrl", "REDIS_URL", "WATCHDOG_TOKEN"];

/**
 * Throws a `ConfigError` only for an option, or a variable that can be nobody's but ours.
 * @param {import("../stalldog.js").Options} options
 * @param {NodeJS.ProcessEnv} environment
 * @param {{ attached?: boolean }} how An attached agent leaves alone all that may be the app's.
 */
export function readSettings({ port, redisUrl }, environment = process.env, { attached = false } = {}) {
  /** @type {<T>(name: string, parse: (text: string) => T, value: unknown) => T | null} */
  const given = (name, parse, value) =>
    value == null ? null : setting(name, parse, value, { secret: SECRET.includes(name) });
  /** @type {Read} */
  const read = (name, parse) => given(name, parse, variable(environment, name));
  /** @type {string[]} Why it does without a variable that the app may have set for itself. */
  const warnings = [];
  /** @type {Read} */
  const borrow = (name, parse) => {
    try {
      return attached ? null : read(name, parse);
    } catch (error) {
      warnings.push(Object(error).message);
      return null;
    }
  };

  const timings = {
    interval_s: read("WATCHDOG_INTERVAL", asDuration),
    failures: read("WATCHDOG_FAILURES", asCount),
    stall_after_s: read("WATCHDOG_STALL_AFTER", asDuration),
    frozen_after_s: read("WATCHDOG_FROZEN_AFTER", asDuration),
    settle_s: read("WATCHDOG_SETTLE", asSeconds),
    start_grace_s: read("WATCHDOG_START_GRACE", asDuration),
  };
  const portOption = port === false ? null : given("port", asPort, port);
  const firstPort = port == null ? read("WATCHDOG_HEALTH_PORT", asPort) : null;
  const fixedPort = port == null && !firstPort ? borrow("HEALTH_PORT", asPort) : portOption;
  return {
    attached,
    /** Whether it may keep a heartbeat in Redis, hold jobs and rescue them. */
    writes: !attached || (read("WATCHDOG_RESCUE", asBool) ?? false),
    replicaId: borrow("REPLICA_ID", asName) ?? hostname(),
    service: read("WATCHDOG_SERVICE", asName) ?? "worker",
    namespace: read("WATCHDOG_NAMESPACE", asName) ?? "stalldog",
    mode: read("WATCHDOG_MODE", asMode) ?? "alert-only",
    host: read("WATCHDOG_HEALTH_HOST", String) ?? borrow("HEALTH_HOST", String),
    port: port === false ? null : (fixedPort ?? firstPort ?? DEFAULT_PORT),
    portIsFixed: fixedPort !== null,
    portIsOption: port != null,
    redis: given("redisUrl", asRedisUrl, redisUrl) ?? borrow("REDIS_URL", asRedisUrl),
    ...readWatchdog(read),
    stopGraceS: read("WATCHDOG_STOP_GRACE", asDuration),
    leaseS: read("WATCHDOG_HEARTBEAT_LEASE", asLease),
    /** @type {Partial<import("./local-fault.js").Timings>} The rest follow the watchdog's. */
    ownTimings: Object.fromEntries(Object.entries(timings).filter(([, value]) => value !== null)),
    warnings,
  };
}

/**
 * With a problem the app runs on, and the replica never takes itself to be alone.
 * @param {Read} read
 */
function readWatchdog(read) {
  try {
    const url = read("WATCHDOG_URL", asWatchdogUrl);
    return { watchdog: url && { ...url, token: read("WATCHDOG_TOKEN", asToken) }, watchdogProblem: null };
  } catch (error) {
    return { watchdog: null, watchdogProblem: String(Object(error).message) };
  }
}

/** @param {string} text */
function asToken(text) {
  if (/^[ -~]+$/.test(text)) return text;
  throw new Error("a token is one line of ASCII characters");
}

/** @param {string} text */
function asLease(text) {
  const seconds = asDuration(text);
  if (seconds >= 2) return seconds;
  throw new Error("a lease lasts 2s or more, so that one late heartbeat is not a death");
}
