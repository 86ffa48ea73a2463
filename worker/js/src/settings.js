// A replica's settings: the variables of the Python worker, read in the same way.
import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { clean, describe } from "./text.js";

/** @typedef {ReturnType<typeof readSettings>} Settings */

export class ConfigError extends Error {
  name = "ConfigError";
}

export const MODES = ["alert-only", "self-exit", "restart", "auto"];
/** @type {Record<string, string>} */
const RFC_OPTIONS = { a: "alert-only", b: "self-exit", c: "restart" };
/** @type {Record<string, number>} */
const UNIT_S = { d: 86400, h: 3600, m: 60, s: 1, ms: 0.001 };
const AMOUNT = /(\d+(?:\.\d+)?|\.\d+)\s*(ms|[dhms])\s*/g;

/**
 * @param {import("../stalldog.js").Options} options
 * @param {NodeJS.ProcessEnv} environment
 */
export function readSettings(options, environment = process.env) {
  /** @type {<T>(name: string, parse: (text: string) => T) => T | null} */
  const read = (name, parse) => optional(name, parse, variable(environment, name));
  const timings = {
    interval_s: read("WATCHDOG_INTERVAL", asDuration),
    failures: read("WATCHDOG_FAILURES", asCount),
    stall_after_s: read("WATCHDOG_STALL_AFTER", asDuration),
    frozen_after_s: read("WATCHDOG_FROZEN_AFTER", asDuration),
    settle_s: read("WATCHDOG_SETTLE", asSeconds),
    start_grace_s: read("WATCHDOG_START_GRACE", asDuration),
  };
  const { port, redisUrl } = options;
  return {
    replicaId: read("REPLICA_ID", asName) ?? hostname(),
    service: read("WATCHDOG_SERVICE", asName) ?? "worker",
    namespace: read("WATCHDOG_NAMESPACE", asName) ?? "stalldog",
    mode: read("WATCHDOG_MODE", asMode) ?? "alert-only",
    host: read("HEALTH_HOST", String),
    port:
      port === false ? null : (optional("port", asPort, port) ?? read("HEALTH_PORT", asPort) ?? 4002),
    redis: optional("redisUrl", asRedis, redisUrl) ?? read("REDIS_URL", asRedis),
    stopGraceS: read("WATCHDOG_STOP_GRACE", asDuration),
    leaseS: read("WATCHDOG_HEARTBEAT_LEASE", asLease),
    /** @type {Partial<import("./local-fault.js").Timings>} The rest follow the watchdog's. */
    ownTimings: Object.fromEntries(Object.entries(timings).filter(([, value]) => value !== null)),
  };
}

/**
 * Parse one value, naming the setting and the value in any error.
 * @template T
 * @param {string} name
 * @param {(text: string) => T} parse
 * @param {unknown} value
 */
export function setting(name, parse, value) {
  try {
    return parse(asText(value));
  } catch (error) {
    const shown = parse === asRedis ? "this URL" : `'${clean(value)}'`;
    throw new ConfigError(`${name}: cannot use ${shown}: ${Object(error).message}`);
  }
}

/** @type {<T>(name: string, parse: (text: string) => T, value: unknown) => T | null} */
export const optional = (name, parse, value) => (value == null ? null : setting(name, parse, value));

/**
 * A misspelt `timeout` would otherwise protect nothing, in silence.
 * @param {object} options
 * @param {string[]} known
 */
export function refuseUnknown(options, known) {
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown) throw new ConfigError(`no option is named ${unknown}; there are ${known.join(", ")}`);
}

/**
 * The variable, or the content of the file that `NAME_FILE` names. Empty counts as unset.
 * @param {NodeJS.ProcessEnv} environment
 * @param {string} name
 */
function variable(environment, name) {
  const value = asText(environment[name] ?? "");
  const path = asText(environment[`${name}_FILE`] ?? "");
  if (value && path) throw new ConfigError(`${name} and ${name}_FILE are both set; keep one`);
  try {
    return (path ? asText(readFileSync(path, "utf8")) : value) || null;
  } catch (error) {
    throw new ConfigError(`${name}_FILE: cannot read ${path}: ${describe(error)}`);
  }
}

/**
 * Drop what editors and env files add: a byte-order mark, spaces, one pair of quotes.
 * @param {unknown} value
 */
function asText(value) {
  return String(value).trim().replace(/^(?:"([^"]*)"|'([^']*)')$/, "$1$2").trim();
}

/** @param {string} text */
function asMode(text) {
  const word = text.toLowerCase().replace(/[_ ]/g, "-");
  if (Object.hasOwn(RFC_OPTIONS, word)) return RFC_OPTIONS[word];
  if (MODES.includes(word)) return word;
  throw new Error("a mode is alert-only, self-exit, restart or auto");
}

/** @param {string} text */
function asSeconds(text) {
  let seconds = 0;
  const rest = text.toLowerCase().replace(AMOUNT, (_, amount, unit) => {
    seconds += Number(amount) * UNIT_S[unit];
    return "";
  });
  if (rest || !text) seconds = /^[\d.]+$/.test(text) ? Number(text) : NaN;
  if (seconds <= 3650 * UNIT_S.d) return seconds;
  throw new Error("a duration looks like 90, 90s, 1m30s, 500ms or 2h");
}

/** @param {string} text */
export function asDuration(text) {
  const seconds = asSeconds(text);
  if (seconds > 0) return seconds;
  throw new Error("the duration must be more than zero, such as 10s");
}

/** @param {string} text */
export function asCount(text) {
  if (/^\d{1,9}$/.test(text) && Number(text) >= 1) return Number(text);
  throw new Error("give a whole number, 1 or more");
}

/** @param {string} text */
function asPort(text) {
  if (/^\d{1,5}$/.test(text) && Number(text) >= 1 && Number(text) <= 65535) return Number(text);
  throw new Error("a port is a number from 1 to 65535");
}

/** @param {string} text */
export function asName(text) {
  if (/^\P{C}{1,128}$/u.test(text)) return text;
  throw new Error("a name has 1 to 128 printable characters");
}

/** @param {string} text */
function asRedis(text) {
  const advice = "write it as redis://[:password@]host:6379[/db], with the password percent-encoded";
  if (!URL.canParse(text)) throw new Error(advice);
  const url = new URL(text);
  const unix = url.protocol === "unix:";
  const overTcp = /^rediss?:$/.test(url.protocol) && url.hostname && /^\/?\d*\/?$/.test(url.pathname);
  if (!(unix || overTcp) || url.hash) throw new Error(advice);
  return {
    address: unix
      ? { path: url.pathname }
      : { host: url.hostname.replace(/^\[|\]$/g, ""), port: Number(url.port || 6379) },
    tls: url.protocol === "rediss:",
    username: decodeURIComponent(url.username),
    password: decodeURIComponent(url.password),
    database: Number(url.searchParams.get("db") ?? (unix ? 0 : url.pathname.replaceAll("/", ""))),
  };
}

/** @param {string} text */
function asLease(text) {
  const seconds = asDuration(text);
  if (seconds >= 2) return seconds;
  throw new Error("a lease lasts 2s or more, so that one late heartbeat is not a death");
}
