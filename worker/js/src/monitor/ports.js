// The local ports of this process's TCP connections. By them the watchdog knows its sessions in
// Postgres, and so whether it waits for a lock or holds it.
import { readFile, readdir, readlink } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

const ESTABLISHED = "01";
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
    const sockets = new Set((await Promise.all(["self", ...sandboxes].map(openFiles))).flat());
    const tables = ["tcp", "tcp6"].map((name) => readFile(`/proc/self/net/${name}`, "utf8").catch(() => ""));
    this.latest = (await Promise.all(tables))
      .flatMap((table) => table.split("\n"))
      .map((line) => line.trim().split(/\s+/))
      .filter((row) => row[3] === ESTABLISHED && sockets.has(`socket:[${row[9]}]`))
      .map((row) => parseInt(row[1].split(":")[1], 16))
      .slice(0, MOST_SHOWN);
    await sleep(REST_MS);
    this.#reading = false;
  }
}

/**
 * Without those that have just been closed. None where there is no /proc.
 * @param {string | number} pid
 */
async function openFiles(pid) {
  const numbers = await readdir(`/proc/${pid}/fd`).catch(() => []);
  return Promise.all(numbers.map((number) => readlink(`/proc/${pid}/fd/${number}`).catch(() => "")));
}
