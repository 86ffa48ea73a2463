// The public surface; ../stalldog.d.ts describes it. app/ runs on the app's thread and only reports
// facts. monitor/ runs on a thread of its own, so it answers, beats and exits when the app cannot.
import { isMainThread } from "node:worker_threads";
import { adapterFor } from "./app/adapters.js";
import { Check } from "./app/check.js";
import { Consumer } from "./app/consumer.js";
import { Gate } from "./app/gate.js";
import { watchLoop } from "./app/loop.js";
import { MainLink } from "./app/main-link.js";
import { followShutdown } from "./app/shutdown.js";
import { readSettings } from "./settings.js";
import { ConfigError, asName, refuseUnknown, setting } from "./values.js";

export { ConfigError };

let started = false;
const watched = new WeakSet();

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

  const link = new MainLink(settings, dependencies.map(([name]) => name));
  started = true;
  await link.started.catch((error) => {
    started = false;
    throw error;
  });
  const gate = new Gate(dependencies.map(([name, check]) => new Check(name, check, link)), { holds: true });
  const drain = followShutdown(gate, link);
  link.keepPulse(gate);

  return {
    watch(worker, options = {}) {
      refuseUnknown(options, ["timeout", "needs"]);
      if (watched.has(worker)) throw new ConfigError(`the worker of ${worker.name} is watched already`);
      adapterFor(worker)(worker, link, (spec) => new Consumer(gate, link, spec, options));
      watched.add(worker);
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
