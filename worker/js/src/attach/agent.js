// What attach.cjs loads in a thread once a worker starts there. The main thread starts the monitor,
// also for the others, since it is the one that lasts as long as the process.
import { isMainThread } from "node:worker_threads";
import { adapterFor } from "../app/adapters.js";
import { Consumer } from "../app/consumer.js";
import { Gate } from "../app/gate.js";
import { MainLink } from "../app/main-link.js";
import { readSettings } from "../settings.js";
import { leaveAsGuest } from "./leave.js";
import { ThreadLink } from "./thread-link.js";

/** @type {ReturnType<typeof begin> | undefined} */
let running;

function begin() {
  const settings = readSettings({}, process.env, { attached: true });
  const link = isMainThread ? new MainLink(settings, []) : new ThreadLink();
  const gate = new Gate([], { holds: settings.writes });
  link.onDrain = () => (gate.draining = true);
  link.onClose = () => gate.open();
  if (link instanceof MainLink) leaveAsGuest(gate, link, settings);
  link.keepPulse(gate);
  return { link, gate };
}

/**
 * @param {import("../app/adapters.js").Internals} worker
 * @param {Error} site Made where the app made the worker.
 */
export function watch(worker, site) {
  if (worker.closing) return;
  const { link, gate } = (running ??= begin());
  link.guard(() => adapterFor(worker)(worker, link, (shape) => new Consumer(gate, link, shape, {}, site)));
}

/** @param {import("../messages.js").Caller} thread One in which a worker has started. */
export function admit(thread) {
  const { link } = (running ??= begin());
  if (link instanceof MainLink) link.admit(thread);
}

export function standAside() {
  if (running?.link instanceof MainLink) running.link.standAside();
}
