// Standard error, written so that no thread of ours ever waits for its reader. When it is full,
// lines are lost. A thread's `console` is no use: it goes through the event loop that may be blocked.
import { constants, fstatSync, openSync, write, writeSync } from "node:fs";
import { until, within } from "./clock.js";

const MOST_BEHIND = 100;
const FLUSH_S = 0.5;

const descriptor = openWithoutWaiting();
/** @type {string[]} The first is being written. */
const behind = [];
/** @type {((line: string) => void) | null} */
let delegate = null;

/** @param {string} line */
export function writeLine(line) {
  if (descriptor === null) return (delegate ?? writeLater)(line);
  try {
    for (let rest = Buffer.from(line); rest.length; ) rest = rest.subarray(writeSync(descriptor, rest));
  } catch {
    // It is closed or full.
  }
}

/**
 * Leave the writes that may hang to another thread, so that one `flush` knows of them all.
 * @param {((line: string) => void) | null} other
 */
export function delegateWrites(other) {
  delegate = other;
}

/** Wait a moment for the last lines. False if a write hangs. */
export function flush() {
  return within(FLUSH_S, until(() => !behind.length)).then(() => true, () => false);
}

/**
 * Whether descriptor 2 blocks is shared with the app and its children, and theirs to change. Linux
 * can open the same pipe or terminal again, with flags of our own.
 */
function openWithoutWaiting() {
  try {
    if (fstatSync(2).isFile()) return 2;
    if (process.platform !== "linux") return null;
    return openSync("/proc/self/fd/2", constants.O_WRONLY | constants.O_NONBLOCK | constants.O_NOCTTY);
  } catch {
    return null; // A socket, or another user's pipe.
  }
}

/**
 * In the runtime's thread pool, one line at a time.
 * @param {string} line
 */
function writeLater(line) {
  const next = () => write(2, behind[0], () => (behind.shift(), behind.length && next()));
  if (behind.length < MOST_BEHIND && behind.push(line) === 1) next();
}
