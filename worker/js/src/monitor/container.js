// What else runs in this process's container. By it the watchdog knows what a heal would end.
import { existsSync, readFileSync, readdirSync } from "node:fs";

const MARKS = ["/.dockerenv", "/run/.containerenv"];
const MOST_NAMES = 20;
const TICKS_A_SECOND = 100;

/** @typedef {{ name: string, parent: number, group: number, bornTick: number }} Entry */

const agentBornTick = entryOf("thread-self")?.bornTick ?? Infinity;

/**
 * @param {number} begunAtS How long after boot the app began.
 * @returns {import("../../stalldog.js").Container | null}
 */
export function readContainer(begunAtS) {
  if (!MARKS.some(existsSync)) return null;
  /** @type {Map<number, Entry>} */
  const processes = new Map();
  for (const name of existsSync("/proc/1") ? readdirSync("/proc") : []) {
    const entry = /^\d+$/.test(name) && entryOf(name);
    if (entry) processes.set(Number(name), entry);
  }
  return placeAmong(processes, process.pid, agentBornTick, Math.ceil(begunAtS * TICKS_A_SECOND));
}

/**
 * @param {Map<number, Entry>} processes
 * @param {number} own
 * @param {number} sinceTick When the agent began.
 * @param {number} programTick When the app did. An older child is a shell's, as in `web & exec worker`.
 */
export function placeAmong(processes, own, sinceTick, programTick) {
  const entry = (/** @type {number} */ pid) => /** @type {Entry} */ (processes.get(pid));
  const lineOf = (/** @type {number} */ pid) => {
    /** @type {number[]} */
    const line = [];
    for (; processes.has(pid) && !line.includes(pid); pid = entry(pid).parent) line.push(pid);
    return line;
  };
  const ownLine = lineOf(own);
  if (ownLine.at(-1) !== 1) return null; // What `docker exec` starts does not descend from process 1.

  const beside = [...processes.keys()].filter((pid) => {
    const line = lineOf(pid);
    if (ownLine.includes(pid) || line.at(-1) !== 1) return false;
    if (line.includes(own)) return entry(line[line.indexOf(own) - 1]).bornTick <= programTick;
    const eldest = line[line.length - 2];
    // An init gives its child a group. With a shell's, all its children look alike.
    const { group } = entry(eldest);
    const leftByAJob = group === entry(own).group && group !== entry(1).group && entry(eldest).bornTick > sinceTick;
    return ownLine.includes(eldest) || !leftByAJob;
  });
  const names = [...new Set(beside.map((pid) => entry(pid).name))].sort();
  return { parents: ownLine.slice(1).map((pid) => entry(pid).name), beside: names.slice(0, MOST_NAMES), detached: false };
}

/**
 * @param {string} folder
 * @returns {Entry | null} Null once it has ended.
 */
function entryOf(folder) {
  try {
    const stat = readFileSync(`/proc/${folder}/stat`, "utf8");
    const nameEnd = stat.lastIndexOf(")");
    const fields = stat.slice(nameEnd + 2).split(" ");
    const [parent, group, bornTick] = [1, 2, 19].map((position) => Number(fields[position]));
    return fields[0] === "Z" ? null : { name: stat.slice(stat.indexOf("(") + 1, nameEnd), parent, group, bornTick };
  } catch {
    return null;
  }
}
