// Reads the orders that the watchdog has written to Redis.
import { realS } from "../../clock.js";

/**
 * @param {import("../redis.js").Redis} redis
 * @param {import("../../messages.js").MonitorData} data
 * @param {import("./standing.js").StandingOrders} standing
 */
export async function readOrders(redis, { settings, bootId }, standing) {
  const { namespace, replicaId, service } = settings;
  const fields = [`grant:${bootId}`, `replica:${replicaId}`, `service:${service}`, "default"];
  const askedAtS = realS();
  try {
    const [ageMs, orders, grant] = await redis.run("read_orders", [`${namespace}:v1:orders`], ...fields);
    const reply = orders ? { ageS: ageMs / 1000, orders: parsed(orders), grant: parsed(grant || "null") } : null;
    standing.heard("redis", askedAtS, reply);
  } catch (error) {
    standing.cannotTell("redis");
    throw error;
  }
}

/**
 * What is not JSON stays text, and so counts as words that we do not know.
 * @param {string} text
 */
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
