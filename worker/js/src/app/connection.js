// Where a queue library's own client connects, in a form that can be sent to the monitor's thread.

/** @import { Server } from "../messages.js" */
/** @import { Internals } from "./adapters.js" */

const TLS_OPTIONS = [
  ...["ca", "cert", "key", "pfx", "passphrase", "crl"],
  ...["servername", "rejectUnauthorized", "ciphers", "minVersion", "maxVersion"],
];

/**
 * @param {Internals} client
 * @returns {Server | string} Or why it cannot be probed, and what the fetch signal needs.
 */
export function serverOf(client) {
  if (!client) return "its queue is not in a Redis that can be found; the signal needs one, through ioredis";
  if (client.isCluster || client.startupNodes) return "it uses Redis Cluster; the signal needs a single Redis, or Sentinels";
  const { options, connector } = client;
  if (!connector || !options) return "its Redis client is not ioredis; the signal needs ioredis";
  if (options.Connector) return "its Redis client has a connector of the app's own; the signal needs the one that ioredis has";
  const { host, port, path, family, sentinels } = options;
  const secure = sentinels ? options.enableTLSForSentinelMode && options.tls : options.tls;
  if (secure?.secureContext) return "its TLS options are in a secureContext; the signal needs them as ca, cert and key";
  return {
    address: path ? { path } : { host, port: Number(port), family: Number(family) || 0 },
    tls: tlsOf(secure),
    username: String(options.username ?? ""),
    password: String(options.password ?? ""),
    database: Number(options.db) || 0,
    ...(sentinels && { sentinel: sentinelOf(options) }),
  };
}

/**
 * The start of each of a queue's keys, as Redis sees it.
 * @param {Internals} queue
 * @param {Internals} client
 */
export const prefixOf = (queue, client) => `${client?.options?.keyPrefix ?? ""}${queue.toKey("")}`;

/**
 * What a call that has no answer yet waits on.
 * @param {Internals} client
 */
export function replyFrom(client) {
  const { status, stream } = client ?? {};
  if (status && status !== "ready") return `a connection to Redis whose status is "${status}"`;
  return `a reply from Redis${stream?.remotePort ? ` at ${stream.remoteAddress}:${stream.remotePort}` : ""}`;
}

/** @param {Internals} options */
function sentinelOf(options) {
  /** @type {{ host?: string, port?: number }[]} */
  const sentinels = options.sentinels;
  return {
    master: String(options.name),
    natMap: typeof options.natMap === "object" ? { ...options.natMap } : {},
    servers: sentinels.map(({ host = "127.0.0.1", port = 26379 }) => ({
      address: { host, port: Number(port) },
      tls: tlsOf(options.sentinelTLS),
      username: String(options.sentinelUsername ?? ""),
      password: String(options.sentinelPassword ?? ""),
      database: 0,
    })),
  };
}

/** @param {Internals} given */
function tlsOf(given) {
  if (!given) return null;
  const ready = Object.fromEntries(TLS_OPTIONS.flatMap((name) => (given[name] == null ? [] : [[name, given[name]]])));
  return { ready, checkHostname: !acceptsAnyName(given.checkServerIdentity) };
}

/**
 * A function cannot go to another thread. Most of them are there to switch the check off.
 * @param {Function | undefined} check
 */
function acceptsAnyName(check) {
  try {
    return Boolean(check) && !check?.("one.invalid", { subject: { CN: "other.invalid" } });
  } catch {
    return false;
  }
}
