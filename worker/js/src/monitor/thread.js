// Where the monitor's thread begins.
import { BroadcastChannel, parentPort, workerData } from "node:worker_threads";
import { log } from "../log.js";
import { ConfigError } from "../values.js";
import { Monitor } from "./monitor.js";

/** @import { Caller, ToApp, ToMonitor } from "../messages.js" */

/** @type {import("../messages.js").MonitorData} */
const data = workerData;
/** @param {ToApp} message */
const tell = (message) => parentPort?.postMessage(message);
const monitor = new Monitor(data, tell);

/** @param {Caller} caller */
function admit(caller) {
  const channel = new BroadcastChannel(caller.channel);
  const thread = monitor.addThread((message) => {
    if (message.type === "closed") channel.close();
    else channel.postMessage(message);
  }, caller);
  channel.onmessage = (event) => monitor.receive(thread, Object(event).data);
  thread.tell({ type: "started", bootId: data.bootId, problem: null });
}

/** The app goes on without us. */
async function end() {
  await monitor.stop();
  Atomics.store(data.signedOff, 0, 1);
  Atomics.notify(data.signedOff, 0);
  process.exit(); // Only this thread.
}

try {
  for (const warning of data.settings.warnings) log(`going on without ${warning}`);
  await monitor.start();
  parentPort?.on("message", (/** @type {ToMonitor} */ message) => {
    if (message.type === "thread") admit(message);
    else if (message.type === "closed") void end();
    else monitor.receive(monitor.main, message);
  });
  tell({ type: "started", bootId: data.bootId, problem: null });
} catch (error) {
  if (!(error instanceof ConfigError)) throw error;
  tell({ type: "started", bootId: data.bootId, problem: error.message });
}
