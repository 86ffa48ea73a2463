// A connection to Redis with the TLS options of its URL.
import { readFileSync, readdirSync } from "node:fs";
import { isIP } from "node:net";
import { join } from "node:path";
import tls from "node:tls";
import { describe } from "../text.js";
import { ConfigError } from "../values.js";

/** @import { Server } from "./redis.js" */
/** @typedef {NonNullable<Server["tls"]>} TlsOptions */

/** @type {{ source: string, context: tls.SecureContext } | null} To load the system's roots is slow. */
let cached = null;

/**
 * The files are read each time, so a renewed certificate needs no restart.
 * @param {Server["address"]} address
 * @param {TlsOptions} options
 */
export function connectSecurely(address, options) {
  const { certfile, keyfile, passphrase, ciphers, minVersion } = options;
  const cert = certfile && read("ssl_certfile", certfile);
  const key = keyfile ? read("ssl_keyfile", keyfile) : cert;
  const material = { ca: authorities(options), cert, key, passphrase, ciphers, minVersion };
  const source = JSON.stringify(material);
  try {
    if (cached?.source !== source) cached = { source, context: tls.createSecureContext(material) };
  } catch (error) {
    throw new ConfigError(`the ssl_ options of the Redis URL cannot be used: ${describe(error)}`);
  }
  return tls.connect({
    ...address,
    servername: address.host && !isIP(address.host) ? address.host : undefined,
    secureContext: cached.context,
    ...(!options.verify && { rejectUnauthorized: false }),
    ...(!options.checkHostname && { checkServerIdentity: () => undefined }),
  });
}

/**
 * To name any is to replace the runtime's own, so those are named too.
 * @param {TlsOptions} options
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
