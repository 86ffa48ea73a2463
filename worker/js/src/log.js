import { writeSync } from "node:fs";

/**
 * Straight to the file: a thread's `console` goes through the event loop that may be blocked.
 * @param {string} text
 */
export function log(text) {
  try {
    writeSync(2, `${new Date().toISOString()} stalldog: ${text}\n`);
  } catch {
    // A closed or full standard error must not stop a heartbeat.
  }
}

/**
 * One short line, with no password of a URL in it.
 * @param {unknown} text
 */
export function clean(text, limit = 200) {
  const line = String(text).replace(/\/\/\S*@/g, "//***@").replace(/[\p{Cc}\s]+/gu, " ");
  return line.trim().slice(0, limit).replace(/\p{Cs}/gu, "\ufffd");
}

/** @param {unknown} error */
export function describe(error) {
  try {
    const { message, code } = Object(error);
    return clean(message || code || error);
  } catch {
    return "an error that cannot be read"; // Its getters and its `toString` are the app's code.
  }
}
