/**
 * Override a method on that one object.
 * @param {import("./adapters.js").Internals} object
 * @param {string} name
 * @param {(original: (...values: any[]) => any, ...values: any[]) => unknown} wrapper
 */
export function wrap(object, name, wrapper) {
  const value = wrapper.bind(null, object[name].bind(object));
  Object.defineProperty(object, name, { value, writable: true, configurable: true });
}
