// Why a library's worker gives no fetch signal, and what would give it.

/**
 * @param {{ name: string, least: number, version?: unknown }} library `least` is a major version.
 * @param {string[]} missing The methods that it lacks.
 * @param {any} drainDelay With 0 it waits without end, and so an idle queue never replies.
 */
export function whyNoSignal({ name, least, version }, missing, drainDelay) {
  if (!missing.length) return drainDelay > 0 ? null : `its drainDelay is ${drainDelay}; the signal needs one above 0`;
  const installed = typeof version === "string" ? `${name} ${version}` : `this ${name}`;
  const most = parseInt(String(version)) < least ? "" : ", up to the newest in docs/tested.md";
  return `${installed} lacks ${missing.join(", ")}; the signal needs ${name} ${least} or later${most}`;
}
