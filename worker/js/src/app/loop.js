// A hand-written polling loop.
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../clock.js";
import { stackOf } from "../frames.js";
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

  /** @type {{ [call: string]: Error }} Where the app first made each call. */
  const sites = {};
  let last = "";
  /** @type {Record<string, string>} */
  const waitsOn = { ready: "its poll of the queue", fetched: "what follows a poll", run: "what follows a job" };
  consumer.standing = () => {
    if (!last) return { waitsOn: null };
    return { waitsOn: consumer.inFlight ? "its jobs" : waitsOn[last], site: stackOf(sites[last]) };
  };

  return {
    async ready() {
      sites[(last = "ready")] ??= new Error();
      polling = false;
      for (let reason; open && !gate.draining && (reason = consumer.heldBecause); ) {
        consumer.pause(reason);
        await sleep(HOLD_POLL_MS);
      }
      return (polling = open && !gate.draining);
    },
    fetched() {
      sites[(last = "fetched")] ??= new Error();
      consumer.fetched();
    },
    run(id, handler, name) {
      sites[(last = "run")] ??= new Error();
      gate.busy++;
      const controller = new AbortController();
      const running = consumer.run({ id, name }, handler, () => handler(controller.signal), controller);
      const onError = (/** @type {unknown} */ error) => {
        consumer.failed({ id, name }, error);
        throw error;
      };
      return running.catch(onError).finally(() => gate.busy--);
    },
    close() {
      open = polling = false;
      consumer.remove();
    },
  };
}
