// Where the monitor's thread begins.
import { parentPort, workerData } from "node:worker_threads";
import { ConfigError } from "../settings.js";
import { Monitor } from "./monitor.js";
import { serve } from "./serve.js";

/** @type {import("../messages.js").MonitorData} */
const data = workerData;
/** @param {import("../messages.js").ToApp} message */
const tell = (message) => parentPort?.postMessage(message);

try {
  const monitor = new Monitor(data, tell);
  const { host, port } = data.settings;
  if (port !== null) await serve(host, port, () => monitor.health());
  parentPort?.on("message", (message) => monitor.receive(message));
  monitor.start();
  tell({ type: "started", problem: null });
} catch (error) {
  if (!(error instanceof ConfigError)) throw error;
  tell({ type: "started", problem: error.message });
}
