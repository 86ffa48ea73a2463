// The URLs of Redis and of the watchdog, taken apart. No error quotes any part of one.
import { unescape } from "node:querystring";

const WATCHDOG_PORT = 4003;

/**
 * The forms and the options are redis-py's, so that one URL serves replicas in either language.
 * @param {string} text
 */
export function asRedisUrl(text) {
  if (/^[^:]*sentinel:/i.test(text)) throw new Error("the Sentinels are learned from each worker's own connection");
  const advice = "write it as redis://[:password@]host:6379[/db], with the password percent-encoded";
  const url = split(text, advice);
  const unix = url.protocol === "unix:";
  const overTcp = /^rediss?:$/.test(url.protocol) && url.hostname && /^\/?\d*\/?$/.test(url.pathname);
  const options = Object.fromEntries([...url.searchParams].filter(([, value]) => value).reverse());
  const database = options.db ?? (unix ? "" : url.pathname.replaceAll("/", ""));
  if (!(unix || overTcp) || !/^\d*$/.test(database)) throw new Error(advice);
  return {
    address: unix ? { path: unescape(url.pathname) } : { host: hostOf(url), port: Number(url.port || 6379) },
    tls: url.protocol === "rediss:" ? asTlsOptions(options) : null,
    username: unescape(url.username) || (options.username ?? ""),
    password: unescape(url.password) || (options.password ?? ""),
    database: Number(database),
  };
}

/** @param {Record<string, string | undefined>} options */
function asTlsOptions(options) {
  const { ssl_cert_reqs: wanted = "required", ssl_min_version: version } = options;
  if (!["none", "optional", "required"].includes(wanted)) {
    throw new Error("ssl_cert_reqs is none, optional or required");
  }
  if (version && !/^(769|77[012])$/.test(version)) {
    throw new Error("ssl_min_version is 771 for TLS 1.2, or 772 for TLS 1.3");
  }
  return {
    verify: wanted !== "none",
    checkHostname: !/^(0|f|false|n|no|off)$/i.test(options.ssl_check_hostname ?? ""),
    caCerts: options.ssl_ca_certs,
    caPath: options.ssl_ca_path,
    caData: options.ssl_ca_data,
    certfile: options.ssl_certfile,
    keyfile: options.ssl_keyfile,
    passphrase: options.ssl_password,
    ciphers: options.ssl_ciphers,
    minVersion: version ? /** @type {const} */ (["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"])[+version - 769] : undefined,
  };
}

/** @param {string} text */
export function asWatchdogUrl(text) {
  const advice = `write it as http://host:${WATCHDOG_PORT}, the watchdog's listen address`;
  const [, scheme = "http", rest] = /^(?:([^:/]*):\/\/)?(.*)$/s.exec(text) ?? [];
  // Under a scheme that it knows, the parser would drop a port of 80.
  const url = split(`stalldog://${rest}`, advice);
  if (!/^https?$/i.test(scheme) || !url.hostname || url.search || url.hash || /\s/.test(text)) {
    throw new Error(advice);
  }
  if (url.username || url.password) throw new Error(`${advice}, and put the token in WATCHDOG_TOKEN`);
  const tls = scheme.toLowerCase() === "https";
  const port = Number(url.port || (tls ? 443 : WATCHDOG_PORT));
  return { tls, host: hostOf(url), port, prefix: url.pathname.replace(/\/+$/, "") };
}

/**
 * With no login, and in the words of the Python agent's `redis_place`.
 * @param {import("./messages.js").Server} server
 */
export function redisPlace({ address, sentinel, database }) {
  const sentinels = sentinel?.servers.map((it) => withPort(it.address)).sort();
  return `${sentinel ? `${sentinels}/${sentinel.master}` : (address.path ?? withPort(address))}/${database}`;
}

/** @param {ReturnType<typeof asWatchdogUrl>} url */
export const watchdogPlace = (url) =>
  (url.tls ? `https://${withPort(url).replace(/:443$/, "")}` : `http://${withPort(url)}`) + url.prefix;

/** @param {{ host?: string, port?: number }} address */
function withPort({ host, port }) {
  const name = String(host ?? "localhost").toLowerCase();
  return `${name.includes(":") ? `[${name}]` : name}:${port}`;
}

/**
 * @param {string} text
 * @param {string} advice
 */
function split(text, advice) {
  const url = parsed(text);
  // An "@" after the "#" ends a password that was cut short.
  if (!url || url.port === "0" || url.hostname.includes(",") || url.hash.includes("@")) throw new Error(advice);
  return url;
}

/** @param {string} text */
function parsed(text) {
  try {
    return new URL(text);
  } catch {
    return null;
  }
}

/** @param {URL} url */
const hostOf = (url) => unescape(url.hostname.replace(/^\[|\]$/g, "")).toLowerCase();
