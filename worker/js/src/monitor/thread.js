// Where the monitor's thread begins.
import { parentPort, workerData } from "node:worker_threads";
import { log } from "../log.js";
import { ConfigError } from "../values.js";
import { Monitor } from "./monitor.js";
import { serve } from "./serve.js";

/** @type {import("../messages.js").MonitorData} */
const data = workerData;
/** @param {import("../messages.js").ToApp} message */
const tell = (message) => parentPort?.postMessage(message);

try {
  const monitor = new Monitor(data, tell);
  for (const warning of data.settings.warnings) log(`going on without ${warning}`);
  await serve(data.settings, monitor);
  parentPort?.on("message", (message) => monitor.receive(message));
  monitor.start();
  tell({ type: "started", problem: null });
} catch (error) {
  if (!(error instanceof ConfigError)) throw error;
  tell({ type: "started", problem: error.message });
}
