// The health port: the one that was asked for, or else the next that is free.
import { once } from "node:events";
import { createServer } from "node:http";
import { cached } from "../clock.js";
import { describe } from "../text.js";
import { ConfigError } from "../values.js";
import { announce, portsFrom } from "./neighbours.js";

const PORTS_TRIED = 64;
const LAST_PORT = 65535;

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
      const server = createServer(answer);
      try {
        // Under `cluster`, a port that is not exclusive is shared with the other processes.
        await once(server.listen({ port: number, exclusive: true, ...(host && { host }) }), "listening");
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
