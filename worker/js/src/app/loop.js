// A hand-written polling loop.
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../clock.js";
import { asCount, asDuration, asName, optional, setting } from "../values.js";
import { HOLD_POLL_MS } from "./consumer.js";

/**
 * @param {string} name
 * @param {import("../../stalldog.js").LoopOptions} options
 * @param {import("./consumer.js").Register} register
 * @returns {import("../../stalldog.js").Loop}
 */
export function watchLoop(name, options, register) {
  const consumer = register({
    queue: setting("the loop's name", asName, name),
    fetchEveryS: setting("every", asDuration, options?.every),
    concurrency: optional("concurrency", asCount, options.concurrency) ?? 1,
  });
  const { gate } = consumer;
  let open = true;
  let polling = false;
  // Not only its jobs: the poll under way may bring more, and the last may not be acknowledged yet.
  consumer.stop = () => until(() => !polling && !consumer.inFlight);

  return {
    async ready() {
      polling = false;
      for (let reason; open && !gate.draining && (reason = consumer.heldBecause); ) {
        consumer.pause(reason);
        await sleep(HOLD_POLL_MS);
      }
      return (polling = open && !gate.draining);
    },
    fetched: () => consumer.fetched(),
    run(id, handler) {
      gate.busy++;
      const controller = new AbortController();
      const running = consumer.run({ id }, () => handler(controller.signal), controller);
      return running.finally(() => gate.busy--);
    },
    close() {
      open = polling = false;
      consumer.remove();
    },
  };
}
