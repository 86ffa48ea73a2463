// Asks Redis Sentinels where the master is.
import { causeOfRedisError } from "../outages.js";
import { describe } from "../text.js";

/** @import { Server } from "../messages.js" */

/**
 * All at once, so that one that hangs costs no time.
 * @param {NonNullable<Server["sentinel"]>} sentinel
 * @param {(server: Server) => import("./redis.js").Redis} clientOf
 * @returns {Promise<Server["address"]>}
 */
export async function findMaster({ master, servers, natMap }, clientOf) {
  /** @param {Server} server */
  const ask = async (server) => {
    const client = clientOf(server);
    try {
      const found = await client.command("SENTINEL", "get-master-addr-by-name", master);
      if (!found) throw new Error("it knows none");
      return natMap[found.join(":")] ?? { host: found[0], port: Number(found[1]) };
    } finally {
      client.hangUp();
    }
  };
  try {
    return await Promise.any(servers.map(ask));
  } catch (thrown) {
    const { errors } = /** @type {AggregateError} */ (thrown);
    if (errors.length && errors.every((error) => causeOfRedisError(error) === "login")) throw errors[0];
    throw new Error(`no Sentinel names a master of ${master}: ${describe(errors[0])}`);
  }
}
