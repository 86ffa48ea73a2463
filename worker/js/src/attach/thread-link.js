// The link of a worker thread, which reaches the monitor by a channel of its own.
import { readlinkSync } from "node:fs";
import { BroadcastChannel, threadId } from "node:worker_threads";
import { Link } from "../app/link.js";

/** @import { ToApp, ToMonitor } from "../messages.js" */

const CALL_EVERY_MS = 250;
/** The main thread may be busy, or may not have the agent. */
const MOST_CALLS = 1200;

export class ThreadLink extends Link {
  #channel = new BroadcastChannel(`stalldog:thread:${threadId}`);
  /** @type {ToMonitor[] | null} What waits for the monitor to listen. */
  #unsent = [];

  constructor() {
    super();
    const caller = { channel: this.#channel.name, task: readlinkSync("/proc/thread-self"), threadId };
    const main = new BroadcastChannel("stalldog:wake");
    let calls = 0;
    const call = () => {
      if (!this.#unsent || this.closed) return main.close();
      if (++calls > MOST_CALLS) this.close("the main thread does not answer");
      main.postMessage(caller);
      setTimeout(call, CALL_EVERY_MS).unref();
    };
    this.#channel.onmessage = (event) => this.receive(Object(event).data);
    for (const channel of [main, this.#channel]) channel.unref();
    call();
  }

  /** @param {ToMonitor} message */
  post(message) {
    if (!this.#unsent) this.#channel.postMessage(message);
    else if (message.type !== "pulse") this.#unsent.push(message);
  }

  /** @param {ToApp} message */
  receive(message) {
    super.receive(message);
    if (message.type !== "started") return;
    for (const unsent of this.#unsent ?? []) this.#channel.postMessage(unsent);
    this.#unsent = null;
  }
}
