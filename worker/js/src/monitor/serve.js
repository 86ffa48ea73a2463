// The answers of a replica: `/health`, `/health/live`, `/health/ready`, `/metrics` and `/stacks`.
import { describe } from "../text.js";
import { renderMetrics } from "./metrics.js";

/** @import { Health } from "../../stalldog.js" */
/** @typedef {[status: number, type: string, body: string]} Answer */

/** @type {(ok: boolean, body: object) => Answer} */
const verdict = (ok, body) => [ok ? 200 : 503, "application/json", JSON.stringify(body)];

/** @type {(error: unknown) => Answer} */
const failure = (error) => [500, "text/plain", `internal error: ${describe(error)}\n`];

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
    case "/health/live":
      return verdict(true, { live: true, phase: replica.phase });
    case "/health/ready":
      return verdict(ready, { ready, phase: replica.phase, dependencies: shared.dependencies });
    case "/metrics":
      return [200, "text/plain; version=0.0.4; charset=utf-8", renderMetrics(health)];
    default:
      return [404, "text/plain", "there are /health, /health/live, /health/ready, /metrics and /stacks\n"];
  }
}

/**
 * @param {() => Promise<object>} readStacks
 * @returns {Promise<Answer>}
 */
const stacksAnswer = (readStacks) =>
  readStacks().then(
    (stacks) => verdict(true, stacks),
    (error) => [500, "text/plain", `the stacks cannot be read: ${describe(error)}\n`],
  );

/**
 * @param {() => Health} readHealth
 * @param {() => Promise<object>} readStacks
 * @returns {import("node:http").RequestListener}
 */
export const serving = (readHealth, readStacks) => async (request, response) => {
  const [path] = (request.url ?? "").split("?");
  const route = async () => (path === "/stacks" ? stacksAnswer(readStacks) : answer(path, readHealth()));
  const [status, type, body] = await route().catch(failure);
  // With one request a connection, the deadlines of a request bound the connection.
  response.writeHead(status, { "Content-Type": type, "Content-Length": Buffer.byteLength(body), Connection: "close" });
  response.end(body);
};
