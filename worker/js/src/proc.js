// What Linux says of a process. Elsewhere these find nothing.
import { readFileSync, readdirSync } from "node:fs";

/** @param {string} path Under /proc. */
function read(path) {
  try {
    return readFileSync(`/proc/${path}`, "utf8");
  } catch {
    return "";
  }
}

/**
 * The kernel's letter: `R` runs, `T` is stopped by a signal.
 * @param {number | string | undefined} pid Or a thread's folder.
 */
export function stateOf(pid) {
  const stat = pid ? read(`${pid}/stat`) : "";
  return stat.charAt(stat.lastIndexOf(")") + 2);
}

/**
 * The kernel's short name for it, which has none of its arguments.
 * @param {number} pid
 */
export const nameOf = (pid) => read(`${pid}/comm`).trim();

/**
 * A child of Bull's or BullMQ's, with a job or with none.
 * @param {number} pid
 */
export const isSandbox = (pid) => /\/(process|classes)\/(main|master)\.js\0/.test(read(`${pid}/cmdline`));

/**
 * @param {number} pid
 * @returns {number[]}
 */
export function childrenOf(pid) {
  try {
    const lists = readdirSync(`/proc/${pid}/task`).map((task) => read(`${pid}/task/${task}/children`));
    return lists.join(" ").split(" ").filter(Boolean).map(Number);
  } catch {
    return [];
  }
}
