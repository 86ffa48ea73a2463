// Follows the app's own shutdown, and starts it when the process must leave.
import { log } from "../log.js";
import { describe } from "../text.js";

/**
 * @param {import("./gate.js").Gate} gate
 * @param {import("./main-link.js").MainLink} link
 * @returns {() => void} Begins to drain.
 */
export function followShutdown(gate, link) {
  const signOff = (/** @type {number} */ code) => link.signOff(gate.sandboxes(), code);
  process.on("exit", signOff);
  link.noteUncaughtErrors();

  function drain() {
    if (gate.draining) return;
    gate.draining = true;
    link.send({ type: "draining" });
    // The monitor may end the process from inside ours, so the app's listeners go first.
    process.off("exit", signOff).on("exit", signOff);
  }

  for (const signal of ["SIGTERM", "SIGINT"]) {
    const onSignal = async () => {
      drain();
      if (process.listenerCount(signal) > 0) return link.toldToStop();
      // To listen is to cancel the signal's default. With no other listener, stopping falls to us.
      const stopped = [...gate.consumers].map((consumer) => consumer.stop());
      await Promise.all(stopped).catch((error) => log(`could not stop: ${describe(error)}`));
      process.exit();
    };
    // First and once, so that we count all of the others, and those that count do not see us.
    process.prependOnceListener(/** @type {NodeJS.Signals} */ (signal), onSignal);
  }

  link.onLeave = () => {
    if (!gate.draining) process.emit("SIGTERM", "SIGTERM");
    // A self-exit may take its time, but not once somebody outside is waiting.
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => link.send({ type: "hurry" }));
  };
  return drain;
}
