// How an attached agent ends the process. Until a self-exit it listens to no signal, and to the
// process's exit only if it has jobs to hand back.

/**
 * @param {import("../app/gate.js").Gate} gate
 * @param {import("../app/main-link.js").MainLink} link
 * @param {boolean} handsBack
 */
export function leaveAsGuest(gate, link, handsBack) {
  const signOff = (/** @type {number} */ code) => link.signOff(gate.sandboxes(), code);
  // The monitor ends the process from inside ours, so the app's listeners go first.
  const listenLast = () => process.off("exit", signOff).on("exit", signOff);
  if (handsBack) listenLast();

  link.onLeave = () => {
    listenLast();
    if (!process.listenerCount("SIGTERM")) process.exit();
    process.emit("SIGTERM", "SIGTERM");
    // A shutdown that ends by raising the signal again, as that of NestJS does, would lose our exit code.
    process.on("SIGTERM", () => process.listenerCount("SIGTERM") === 1 && process.exit());
  };
}
