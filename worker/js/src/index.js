// The public surface; ../stalldog.d.ts describes it. app/ runs on the app's thread and only reports
// facts. monitor/ runs on a thread of its own, so it answers, beats and exits when the app cannot.
import { randomBytes } from "node:crypto";
import { isMainThread } from "node:worker_threads";
import { watchWorker } from "./app/bullmq.js";
import { Check } from "./app/check.js";
import { Consumer } from "./app/consumer.js";
import { Gate } from "./app/gate.js";
import { Link } from "./app/link.js";
import { watchLoop } from "./app/loop.js";
import { followShutdown } from "./app/shutdown.js";
import { TICK_MS } from "./clock.js";
import { readSettings } from "./settings.js";
import { ConfigError, asName, refuseUnknown, setting } from "./values.js";

export { ConfigError };

let started = false;

/** @type {typeof import("../stalldog.js").start} */
export async function start(options = {}) {
  if (started || !isMainThread) throw new ConfigError("call start() once, on the main thread");
  refuseUnknown(options, ["dependencies", "redisUrl", "port"]);
  const settings = readSettings(options);
  const dependencies = Object.entries(options.dependencies ?? {});
  for (const [name, check] of dependencies) {
    setting("dependencies", asName, name);
    if (name === "redis") throw new ConfigError("dependencies: redis is checked already");
    if (typeof check !== "function") throw new ConfigError(`dependencies: ${name} needs a function`);
  }

  const bootId = randomBytes(6).toString("hex");
  const link = new Link({ settings, bootId, dependencies: dependencies.map(([name]) => name) });
  started = true;
  await link.started.catch((error) => {
    started = false;
    throw error;
  });
  const gate = new Gate(dependencies.map(([name, check]) => new Check(name, check, link)));
  const drain = followShutdown(gate, link);
  setInterval(() => {
    for (const consumer of gate.consumers) consumer.onTick();
    link.send({ type: "pulse", sandboxes: gate.sandboxes() });
  }, TICK_MS).unref();

  return {
    watch(worker, options = {}) {
      refuseUnknown(options, ["timeout", "needs"]);
      watchWorker(worker, settings.redis && bootId, (spec) => new Consumer(gate, link, spec, options));
      return worker;
    },
    loop(name, options) {
      refuseUnknown(options ?? {}, ["every", "concurrency", "timeout", "needs"]);
      return watchLoop(name, options, (spec) => new Consumer(gate, link, spec, options));
    },
    health: () => link.health(),
    drain,
  };
}
