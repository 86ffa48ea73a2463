// How an attached agent ends the process. Until a self-exit it listens to the process's end only if it
// has jobs to hand back or a watchdog to tell, and to a signal only where that changes nothing.
import { TICK_MS } from "../clock.js";

/**
 * @param {import("../app/gate.js").Gate} gate
 * @param {import("../app/main-link.js").MainLink} link
 * @param {import("../settings.js").Settings} settings
 */
export function leaveAsGuest(gate, link, { writes, watchdog }) {
  const signOff = (/** @type {number} */ code) => link.signOff(gate.sandboxes(), code);
  const sayGoodbye = (/** @type {number} */ code) => link.sayGoodbye(code);
  // The monitor ends the process from inside ours, so the app's listeners go first.
  const listenLast = () => process.off("exit", sayGoodbye).off("exit", signOff).on("exit", signOff);
  if (writes) listenLast();
  else if (watchdog) process.on("exit", sayGoodbye);
  if (writes || watchdog) link.noteUncaughtErrors();
  const stops = watchdog ? /** @type {const} */ (["SIGTERM", "SIGINT"]).map((signal) => overhear(signal, link)) : [];

  link.onLeave = () => {
    for (const stop of stops) stop();
    listenLast();
    if (!process.listenerCount("SIGTERM")) process.exit();
    process.emit("SIGTERM", "SIGTERM");
    // A shutdown that ends by raising the signal again, as that of NestJS does, would lose our exit code.
    process.on("SIGTERM", () => process.listenerCount("SIGTERM") === 1 && process.exit());
  };
}

/**
 * A signal with a listener waits for the event loop, and one with none ends the process at once. So
 * this listens only while the app does, or in process 1, which the signal would not end.
 * @param {NodeJS.Signals} signal
 * @param {import("../app/main-link.js").MainLink} link
 * @returns {() => void} Stops listening.
 */
function overhear(signal, link) {
  let listening = false;
  const onSignal = () => {
    stop();
    link.toldToStop();
    if (!process.listenerCount(signal)) process.kill(process.pid, signal);
  };
  const follow = () => {
    const wanted = !link.closed && (process.pid === 1 || process.listenerCount(signal) > Number(listening));
    // First and once, so that the app's listeners which count the others do not see us.
    if (wanted && !listening) process.prependOnceListener(signal, onSignal);
    if (listening && !wanted) process.off(signal, onSignal);
    listening = wanted;
  };
  const timer = setInterval(follow, TICK_MS).unref();
  function stop() {
    clearInterval(timer);
    process.off(signal, onSignal);
  }
  follow();
  return stop;
}
