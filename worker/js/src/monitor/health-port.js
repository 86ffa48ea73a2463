// The health port: the one that was asked for, or else the next that is free.
import { once } from "node:events";
import { createServer } from "node:http";
import { cached } from "../clock.js";
import { describe } from "../text.js";
import { ConfigError } from "../values.js";
import { announce, portsFrom } from "./neighbours.js";

const PORTS_TRIED = 64;
const LAST_PORT = 65535;
const MOST_CONNECTIONS = 512;
/** For the whole of a request's head, and again for the whole of its answer. */
const DEADLINE_MS = 10_000;

/**
 * Its files are the app's too. Node's `maxConnections` would turn away the newcomer, who may be the watchdog.
 * @param {import("node:http").RequestListener} answer
 */
function boundedServer(answer) {
  /** @type {Map<import("node:net").Socket, NodeJS.Timeout>} The one that has dawdled longest is first. */
  const deadlines = new Map();
  /** @param {import("node:net").Socket} socket */
  const forget = (socket) => {
    clearTimeout(deadlines.get(socket));
    deadlines.delete(socket);
  };
  /** @param {import("node:net").Socket} socket */
  const drop = (socket) => {
    forget(socket);
    socket.destroy();
  };
  /** @param {import("node:net").Socket} socket */
  const startClock = (socket) => {
    forget(socket);
    deadlines.set(socket, setTimeout(drop, DEADLINE_MS, socket).unref());
  };
  return createServer(answer)
    .prependListener("request", ({ socket }) => startClock(socket))
    .on("connection", (socket) => {
      const [oldest] = deadlines.keys();
      if (deadlines.size >= MOST_CONNECTIONS) drop(oldest);
      startClock(socket);
      socket.once("close", () => forget(socket));
    });
}

export class HealthPort {
  /** @type {number | null} */
  number = null;
  /** @type {number | null} Where the search began, if there was one. */
  first = null;
  neighbours = cached(1, () => (this.first ? portsFrom(this.first).filter((it) => it !== this.number) : []));
  /** @type {(import("node:net").Server | null)[]} */
  #servers = [];

  /**
   * A port that the app's code has named must be free. Without any other, the app runs on.
   * @param {import("../settings.js").Settings} settings
   * @param {import("node:http").RequestListener} answer
   * @returns {Promise<string | null>} Why it has no port, if it should have one.
   */
  async open({ host, port, portIsOption, portIsFixed, attached }, answer) {
    if (port === null) return null;
    const last = portIsFixed ? port : Math.min(port + PORTS_TRIED - 1, LAST_PORT);
    for (let number = port; ; number++) {
      const server = boundedServer(answer);
      try {
        // Under `cluster`, a port that is not exclusive is shared with the other processes.
        await once(server.listen({ port: number, backlog: 1024, exclusive: true, ...(host && { host }) }), "listening");
      } catch (error) {
        const taken = ["EADDRINUSE", "EACCES"].includes(Object(error).code);
        if (taken && number < last) continue;
        const problem = `cannot listen on ${number > port ? `${port} to ` : ""}${number} (${describe(error)})`;
        if (taken && portIsOption) throw new ConfigError(`port: ${problem}; if the app has that port, choose another`);
        const variable = attached ? "WATCHDOG_HEALTH_HOST" : "WATCHDOG_HEALTH_HOST or HEALTH_HOST";
        return `${problem}; ${taken ? "set WATCHDOG_HEALTH_PORT to a free port" : `${variable} must be an address of this machine`}`;
      }
      [this.number, this.first] = [number, portIsFixed ? null : port];
      this.#servers = [server, this.first === null ? null : await announce(port, number)];
      return null;
    }
  }

  close() {
    for (const server of this.#servers) server?.close();
  }
}
