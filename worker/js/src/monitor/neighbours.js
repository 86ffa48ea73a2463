// The agents whose search for a port began at the same one. Each holds a unix socket whose name says
// which port it got. The kernel lists those names, and forgets one when its process ends.
import { once } from "node:events";
import { readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";

/** @param {number} firstPort */
export function portsFrom(firstPort) {
  try {
    const names = readFileSync("/proc/net/unix", "latin1").matchAll(RegExp(`@stalldog:${firstPort}:(\\d+)`, "g"));
    return [...new Set([...names].map((match) => Number(match[1])))].sort((one, other) => one - other);
  } catch {
    return [];
  }
}

/**
 * Before Node 20.8 an abstract name is refused or garbled. A file's name is listed just as well, and
 * stays in the list when the file is gone.
 * @param {number} firstPort
 * @param {number} port
 * @returns {Promise<import("node:net").Server | null>}
 */
export async function announce(firstPort, port) {
  if (process.platform !== "linux") return null;
  const name = `stalldog:${firstPort}:${port}`;
  for (const path of [`\0${name}`, `/dev/shm/${process.pid}@${name}`, `/tmp/${process.pid}@${name}`]) {
    const server = createServer((socket) => socket.destroy());
    try {
      await once(server.listen({ path, exclusive: true }), "listening");
      if (path.startsWith("/")) rmSync(path);
      if (portsFrom(firstPort).includes(port)) return server;
    } catch {
      // The next may work.
    }
    server.close();
  }
  return null;
}
