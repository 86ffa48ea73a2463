// A connection to Redis with the TLS options of its URL, or of the app's own client.
import { readFileSync, readdirSync } from "node:fs";
import { isIP } from "node:net";
import { join } from "node:path";
import tls from "node:tls";
import { describe } from "../text.js";
import { ConfigError } from "../values.js";

/** @import { ClientTls, Server, UrlTls } from "../messages.js" */

/** @type {{ source: string, context: tls.SecureContext } | null} To load the system's roots is slow. */
let cached = null;

/**
 * @param {Server["address"]} address
 * @param {UrlTls | ClientTls} options
 */
export function connectSecurely(address, options) {
  const { servername, rejectUnauthorized, ...material } = "ready" in options ? options.ready : fromUrl(options);
  const source = JSON.stringify(material);
  try {
    if (cached?.source !== source) cached = { source, context: tls.createSecureContext(material) };
  } catch (error) {
    throw new ConfigError(`${"ready" in options ? "the TLS options" : "the ssl_ options of the Redis URL"} cannot be used: ${describe(error)}`);
  }
  return tls.connect({
    ...address,
    servername: servername ?? (address.host && !isIP(address.host) ? address.host : undefined),
    secureContext: cached.context,
    ...(rejectUnauthorized === false && { rejectUnauthorized }),
    ...(!options.checkHostname && { checkServerIdentity: () => undefined }),
  });
}

/**
 * The files are read each time, so a renewed certificate needs no restart.
 * @param {UrlTls} options
 * @returns {tls.ConnectionOptions}
 */
function fromUrl(options) {
  const { certfile, keyfile, passphrase, ciphers, minVersion, verify } = options;
  const cert = certfile && read("ssl_certfile", certfile);
  const key = keyfile ? read("ssl_keyfile", keyfile) : cert;
  return { ca: authorities(options), cert, key, passphrase, ciphers, minVersion, rejectUnauthorized: verify };
}

/**
 * To name any is to replace the runtime's own, so those are named too.
 * @param {UrlTls} options
 */
function authorities({ caCerts, caPath, caData }) {
  const own = [caCerts && read("ssl_ca_certs", caCerts), ...(caPath ? readFolder(caPath) : []), caData];
  if (!own.some(Boolean)) return undefined;
  try {
    own.push(readFileSync(process.env.NODE_EXTRA_CA_CERTS ?? "", "utf8"));
  } catch {
    // It is not set, or the runtime has warned of it.
  }
  return [...tls.rootCertificates, ...own.flatMap((text) => text || [])];
}

/**
 * As OpenSSL does, it takes only the files that `openssl rehash` has named.
 * @param {string} path
 */
function readFolder(path) {
  try {
    const names = readdirSync(path).filter((name) => /^[\da-f]{8}\.\d+$/.test(name));
    return names.map((name) => readFileSync(join(path, name), "utf8"));
  } catch {
    throw new ConfigError(`ssl_ca_path: cannot read the folder ${path}`);
  }
}

/**
 * @param {string} option
 * @param {string} path
 */
function read(option, path) {
  try {
    return readFileSync(path, "utf8");
  } catch {
    throw new ConfigError(`${option}: cannot read the file ${path}`);
  }
}
