// The local ports of this process's TCP connections. By them the watchdog knows its sessions in
// Postgres, and so whether it waits for a lock or holds it.
import { readFile, readdir, readlink } from "node:fs/promises";
import { endianness } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

const [ESTABLISHED, LISTENING] = ["01", "0A"];
const MOST_SHOWN = 2000;
const REST_MS = 1000;

/** On a busy host they take a second to read, which no answer and no tick may wait for. */
export class Ports {
  /** @type {number[]} */
  latest = [];
  #reading = false;

  /** @param {import("../messages.js").Sandbox[]} sandboxes */
  async refresh(sandboxes) {
    if (this.#reading) return;
    this.#reading = true;
    const connections = await connectionsOf(["self", ...sandboxes]);
    this.latest = connections.flatMap((it) => (it.established ? it.port : [])).slice(0, MOST_SHOWN);
    await sleep(REST_MS);
    this.#reading = false;
  }
}

/**
 * The TCP sockets of those processes.
 * @param {(string | number)[]} pids
 */
export async function connectionsOf(pids) {
  const sockets = new Set((await Promise.all(pids.map(openFiles))).flat());
  const tables = ["tcp", "tcp6"].map((name) => readFile(`/proc/self/net/${name}`, "utf8").catch(() => ""));
  return (await Promise.all(tables))
    .flatMap((table) => table.split("\n"))
    .map((line) => line.trim().split(/\s+/))
    .filter((row) => sockets.has(`socket:[${row[9]}]`))
    .map(([, local, remote, state]) => ({
      port: asAddress(local).port,
      peer: asAddress(remote),
      established: state === ESTABLISHED,
      listens: state === LISTENING,
    }));
}

/** @param {string} text In hexadecimal, with each four bytes of the host in the processor's order. */
function asAddress(text) {
  const [hex, port] = text.split(":");
  const bytes = Buffer.from(hex, "hex");
  if (endianness() === "LE") bytes.swap32();
  const whole = bytes.toString("hex");
  const isV4 = bytes.length === 4 || whole.startsWith("00000000000000000000ffff");
  const asV6 = () => new URL(`http://[${whole.match(/.{4}/g)?.join(":")}]`).hostname.slice(1, -1);
  return { host: isV4 ? bytes.subarray(-4).join(".") : asV6(), port: parseInt(port, 16) };
}

/**
 * Without those that have just been closed. None where there is no /proc.
 * @param {string | number} pid
 */
async function openFiles(pid) {
  const numbers = await readdir(`/proc/${pid}/fd`).catch(() => []);
  return Promise.all(numbers.map((number) => readlink(`/proc/${pid}/fd/${number}`).catch(() => "")));
}
