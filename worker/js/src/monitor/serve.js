// The three answers of a replica: `/health`, `/health/ready` and `/metrics`.
import { once } from "node:events";
import { createServer } from "node:http";
import { describe } from "../text.js";
import { ConfigError } from "../values.js";
import { renderMetrics } from "./metrics.js";

/** @import { Health } from "../../stalldog.js" */
/** @typedef {[status: number, type: string, body: string]} Answer */

/** @type {(ok: boolean, body: object) => Answer} */
const verdict = (ok, body) => [ok ? 200 : 503, "application/json", JSON.stringify(body)];

/**
 * @param {string} path
 * @param {Health} health
 * @returns {Answer}
 */
function answer(path, health) {
  const { replica, local, shared } = health;
  const refused = local.consumers.some((consumer) => consumer.paused_reason === "queue_error");
  const ready = replica.phase === "running" && shared.ok && !refused;
  switch (path) {
    case "/health":
      return verdict(local.ok, health);
    case "/health/ready":
      return verdict(ready, { ready, phase: replica.phase, dependencies: shared.dependencies });
    case "/metrics":
      return [200, "text/plain; version=0.0.4; charset=utf-8", renderMetrics(health)];
    default:
      return [404, "text/plain", "there are /health, /health/ready and /metrics\n"];
  }
}

/**
 * A port that the app's code has named must be free. Without any other, the app runs on.
 * @param {import("../settings.js").Settings} settings
 * @param {import("./monitor.js").Monitor} monitor
 */
export async function serve({ host, port, portIsOption }, monitor) {
  if (port === null) return;
  const server = createServer((request, response) => {
    const [status, type, body] = answer((request.url ?? "").split("?")[0], monitor.health());
    response.writeHead(status, { "Content-Type": type, "Content-Length": Buffer.byteLength(body) });
    response.end(body);
  });
  try {
    await once(server.listen({ port, ...(host && { host }) }), "listening");
  } catch (error) {
    const problem = `cannot listen on ${port} (${describe(error)})`;
    const taken = ["EADDRINUSE", "EACCES"].includes(Object(error).code);
    if (taken && portIsOption) throw new ConfigError(`port: ${problem}; if the app has that port, choose another`);
    const advice = taken ? "set WATCHDOG_HEALTH_PORT to a free port" : "HEALTH_HOST must be an address of this machine";
    monitor.problems.note("serving /health", `${problem}; ${advice}`);
  }
}
