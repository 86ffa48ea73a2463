// One bounded request to the watchdog, with no proxy and no redirect. Only `NoAnswer` means that
// nobody is there.
import { lookup } from "node:dns/promises";
import { isIP } from "node:net";
import { within } from "../../clock.js";
import { describe } from "../../text.js";
import { ConfigError } from "../../values.js";

const TIMEOUT_S = 2;
const LONGEST_ANSWER = 64 * 1024;
const UNREACHED = /^(ECONN|EHOST|ENET|EPIPE|ETIMEDOUT|EADDRNOTAVAIL|EAFNOSUPPORT)/;

export class NoAnswer extends Error {}

/** Node looks names up in the thread pool, which the app's own work may fill for any length of time. */
export class Addresses {
  /** @type {Promise<unknown> | null} */
  #pending = null;
  /** @type {string[] | NoAnswer} */
  #latest = [];

  get known() {
    return this.#latest instanceof NoAnswer ? [] : this.#latest;
  }

  /**
   * While a look-up is slow, the result of the one before it.
   * @param {string} host
   */
  async of(host) {
    this.#pending ??= lookup(host, { all: true })
      .then((found) => [...new Set(found.map(({ address }) => address))])
      .catch((error) => new NoAnswer(`cannot look up ${host}: ${describe(error)}`))
      .then((result) => ([this.#latest, this.#pending] = [result, null]));
    await within(TIMEOUT_S, this.#pending).catch(() => {});
    if (this.#latest instanceof NoAnswer) throw this.#latest;
    return { addresses: this.#latest, fresh: this.#pending === null };
  }
}

/**
 * @param {ReturnType<typeof import("../../urls.js").asWatchdogUrl>} server
 * @param {string} address One of its host's.
 * @param {string} path
 * @param {string | null} token
 */
export async function get({ tls, host, port, prefix }, address, path, token) {
  const client = await (tls ? import("node:https") : import("node:http"));
  const request = client.get({
    host: address,
    port,
    path: prefix + path,
    agent: false, // The runtime's own may have been given a proxy.
    servername: isIP(host) ? "" : host,
    headers: {
      Host: `${host.includes(":") ? `[${host}]` : host}:${port}`,
      "User-Agent": "stalldog",
      ...(token && { Authorization: `Bearer ${token}` }),
    },
  });
  let status = 0;
  /** @type {Buffer[]} */
  const chunks = [];
  const answered = new Promise((resolve, reject) => {
    request.on("error", reject).on("response", (response) => {
      let length = 0;
      status = response.statusCode ?? 0;
      response.on("error", reject).on("end", () => resolve(null));
      response.on("data", (chunk) => {
        if ((length += chunk.length) <= LONGEST_ANSWER) chunks.push(chunk);
        else resolve(null);
      });
    });
  });
  try {
    await within(TIMEOUT_S, answered);
    return { status, body: Buffer.concat(chunks).toString() };
  } catch (error) {
    const { code = "ETIMEDOUT" } = Object(error);
    if (status) throw new Error(`the answer at WATCHDOG_URL breaks off: ${describe(error)}`);
    if (UNREACHED.test(code)) throw new NoAnswer(`no answer at WATCHDOG_URL: ${describe(error)}`);
    if (/^HPE_/.test(code)) throw new ConfigError("what answers at WATCHDOG_URL does not speak HTTP");
    throw new ConfigError(`${tls ? "TLS" : "the request"} fails at WATCHDOG_URL: ${describe(error)}`);
  } finally {
    request.destroy();
  }
}
