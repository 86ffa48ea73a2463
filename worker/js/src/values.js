// Settings as people type them. A parser throws an error that says what would have worked. The twin
// of the Python agent's values.py.
import { readFileSync } from "node:fs";
import { clean, describe } from "./text.js";

export class ConfigError extends Error {
  name = "ConfigError";
}

export const MODES = ["alert-only", "self-exit", "restart", "auto"];
/** @type {Record<string, string>} */
const RFC_OPTIONS = { a: "alert-only", b: "self-exit", c: "restart" };
/** @type {Record<string, number>} */
const UNIT_S = { d: 86400, h: 3600, m: 60, s: 1, ms: 0.001 };
const AMOUNT = /(\d+(?:\.\d+)?|\.\d+)\s*(ms|[dhms])\s*/g;
const MAY_HOLD_A_LOGIN = /@|(?<!https?):\/\//;

/**
 * Parse one value. An error names the setting, and the value if that is safe to show.
 * @template T
 * @param {string} name
 * @param {(text: string) => T} parse
 * @param {unknown} value
 */
export function setting(name, parse, value, { secret = false } = {}) {
  try {
    return parse(asText(value));
  } catch (error) {
    // In a URL that does not parse, there is no telling which part is the password.
    const shown = secret || MAY_HOLD_A_LOGIN.test(String(value)) ? "that value" : `'${clean(value)}'`;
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
export function variable(environment, name) {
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
export function asMode(text) {
  const word = text.toLowerCase().replace(/[_\s-]+/g, "-");
  if (Object.hasOwn(RFC_OPTIONS, word)) return RFC_OPTIONS[word];
  if (MODES.includes(word)) return word;
  throw new Error("a mode is alert-only, self-exit, restart or auto");
}

/** @param {string} text */
export function asBool(text) {
  if (/^(true|yes|on|1)$/i.test(text)) return true;
  if (/^(false|no|off|0)$/i.test(text)) return false;
  throw new Error("write true or false");
}

/** @param {string} text */
export function asSeconds(text) {
  let seconds = 0;
  const rest = text.toLowerCase().replace(AMOUNT, (_, amount, unit) => {
    seconds += Number(amount) * UNIT_S[unit];
    return "";
  });
  if (rest || !text) seconds = /^\+?[\d.]+(e[+-]?\d+)?$/i.test(text) ? Number(text) : NaN;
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
export function asPort(text) {
  if (/^\d{1,5}$/.test(text) && Number(text) >= 1 && Number(text) <= 65535) return Number(text);
  throw new Error("a port is a number from 1 to 65535");
}

/** @param {string} text */
export function asName(text) {
  if (/^\P{C}{1,128}$/u.test(text)) return text;
  throw new Error("a name has 1 to 128 printable characters");
}
