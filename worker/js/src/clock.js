import { setTimeout as sleep } from "node:timers/promises";

export const TICK_MS = 250;
const LONGEST_STEP_S = 1;

/** Monotonic seconds, for what also ages while this process is stopped. */
export const realS = () => performance.now() / 1000;

let readAtS = realS();
let totalS = 0;

/**
 * Monotonic seconds in which this thread could run, if it is read at each tick. A paused container
 * thaws with no job late and no loop silent.
 */
export function awakeS() {
  const nowS = realS();
  totalS += Math.min(nowS - readAtS, LONGEST_STEP_S);
  readAtS = nowS;
  return totalS;
}

/**
 * Like `work`, but rejects after `limitS`. It counts ticks, so that after a pause or a long
 * computation an answer that is already there still wins.
 * @template T
 * @param {number} limitS
 * @param {Promise<T>} work
 * @returns {Promise<T>}
 */
export function within(limitS, work) {
  return new Promise((resolve, reject) => {
    let ticks = (limitS * 1000) / TICK_MS;
    const timer = setInterval(() => {
      if (--ticks > 0) return;
      clearInterval(timer);
      reject(new Error(`no answer in ${limitS}s`));
    }, TICK_MS).unref();
    work.then(resolve, reject).finally(() => clearInterval(timer));
  });
}

/**
 * Like `within`, for a limit that must hold by the clock.
 * @template T
 * @param {number} limitS
 * @param {Promise<T>} work
 * @returns {Promise<T>}
 */
export function inTime(limitS, work) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new Error(`no answer in ${limitS}s`)), limitS * 1000);
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** @param {() => boolean} condition */
export async function until(condition) {
  while (!condition()) await sleep(20);
}

/**
 * `read`, called at most once in `freshS`.
 * @template T
 * @param {number} freshS
 * @param {() => T} read
 */
export function cached(freshS, read) {
  /** @type {{ value: T, atS: number } | null} */
  let last = null;
  return () => {
    if (!last || realS() - last.atS >= freshS) last = { value: read(), atS: realS() };
    return last.value;
  };
}

/** @param {number} seconds */
export const rounded = (seconds) => Math.round(seconds * 1000) / 1000;
