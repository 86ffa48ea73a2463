// What a process may be waiting on, in words. Which job waits on which of these cannot be told.
import { childrenOf, nameOf } from "../proc.js";
import { connectionsOf } from "./ports.js";

/** @import { Handles } from "../messages.js" */

const MOST_NAMED = 3;
/** By the start of Node's name for a request that is under way. */
const REQUESTS = { FSReq: "a file operation", GetAddrInfo: "a name look-up", ConnectWrap: "a new connection" };

/**
 * From outside, for a process or a thread that cannot say.
 * @param {number} pid
 * @returns {Promise<Handles>}
 */
export async function handlesOf(pid) {
  const connections = await connectionsOf([pid]);
  const served = new Set(connections.filter((it) => it.listens).map((it) => it.port));
  const peers = connections.filter((it) => !served.has(it.port)).map((it) => it.peer);
  return { peers, children: childrenOf(pid), requests: [] };
}

/** @param {number[]} pids */
export const inWords = (pids) => [...new Set(pids.map((pid) => `a child process (${nameOf(pid) || pid})`))];

/**
 * @param {Handles | null} handles
 * @param {Set<number>} ourPorts Those of the queue's Redis and of the watchdog, which say nothing.
 */
export function awaited(handles, ourPorts) {
  const { peers = [], children = [], requests = [] } = handles ?? {};
  const places = peers
    .filter(({ port }) => !ourPorts.has(port))
    .map(({ host, port }) => `a socket to ${host.includes(":") ? `[${host}]` : host}:${port}`);
  const others = Object.entries(REQUESTS).filter(([kind]) => requests.some((it) => it.startsWith(kind)));
  const all = [...inWords(children), ...new Set(places), ...others.map(([, words]) => words)];
  const more = all.length > MOST_NAMED ? [`${all.length - MOST_NAMED} more`] : [];
  return all.length ? `a promise, perhaps for ${[...all.slice(0, MOST_NAMED), ...more].join(" or ")}` : "a promise or a timer";
}
