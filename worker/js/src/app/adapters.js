// Which library a worker is of.
import { ConfigError } from "../values.js";
import { watchQueue } from "./bull.js";
import { watchWorker } from "./bullmq.js";

/** @typedef {any} Internals An object of the library's, with the members that its types keep private. */

/** @param {Internals} worker */
export function adapterFor(worker) {
  if (typeof worker?.isRunning === "function" && worker.processFn) return watchWorker;
  if (typeof worker?.setHandler === "function" && worker.handlers) return watchQueue;
  throw new ConfigError("watch() takes a BullMQ Worker with a processor, or a Bull Queue; loop() takes the rest");
}
