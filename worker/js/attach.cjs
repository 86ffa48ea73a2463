// Attaches the agent to an app that has not asked for it. Every Node or Bun process of a container
// loads this, in each of its threads, so it loads nothing more until a worker starts. Its syntax is
// that of Node 8.
"use strict";

const OLDEST_NODE = "16.9";
const [major, minor] = process.versions.node.split(".").map(Number);
const TOO_OLD = major < 16 || (major === 16 && minor < 9);
const LONGEST_LOAD_MS = 5000;
const NEVER_RUN_AFTER_MS = 45000;
const MARK = Symbol.for("stalldog.attached");

/** @typedef {typeof import("./src/attach/agent.js")} Agent */

/** @type {Promise<Agent> | undefined} */
let loading;
/** @type {Agent | undefined} */
let agent;
/** The app has its own agent, or ours cannot run. */
let off = false;

/** @param {unknown} reason */
function giveUp(reason) {
  if (off) return;
  off = true;
  const line = `${new Date().toISOString()} stalldog: no worker is watched: ${String(reason).split("\n")[0]}\n`;
  require("fs").write(2, line, () => {});
}

/** @param {(agent: Agent) => void} use */
function withAgent(use) {
  if (TOO_OLD) giveUp(`that needs Node ${OLDEST_NODE} or later, and this is ${process.version}`);
  if (off) return Promise.resolve();
  // Compiled only now, since an older Node cannot parse it.
  loading = loading || Promise.resolve().then(() => require("./src/attach/load.cjs"));
  return loading.then((loaded) => void (off || use((agent = loaded)))).catch(giveUp);
}

/**
 * @param {object} object
 * @param {string} name
 * @param {unknown} value
 * @param {boolean} enumerable
 */
function define(object, name, value, enumerable) {
  Reflect.defineProperty(object, name, { value, enumerable, writable: true, configurable: true });
}

/**
 * Call `found` with each event emitter that is given a property of this name. Unlike a hook on the
 * loading of modules, this costs nothing until then, leaves the app's own hooks alone, and works in
 * a bundle.
 * @param {string} name
 * @param {(emitter: any) => void} found
 */
function whenAssigned(name, found) {
  Object.defineProperty(require("events").prototype, name, {
    configurable: true,
    get() {},
    set(value) {
      define(this, name, value, true);
      try {
        if (value && !off) found(this);
      } catch (error) {
        giveUp(error);
      }
    },
  });
}

/**
 * The agent takes a moment to load. The first fetch waits for that, or its job would go uncounted.
 * @param {any} worker
 * @param {string} fetch The name of the method.
 * @param {Error} site Made where the app made the worker.
 */
function watch(worker, fetch, site) {
  const original = worker[fetch];
  let waits = true;
  const loaded = new Promise((resolve) => {
    setTimeout(resolve, LONGEST_LOAD_MS).unref();
    withAgent((agent) => agent.watch(worker, site)).then(resolve);
  }).then(() => (waits = false));
  /** @param {unknown[]} values */
  const patient = (...values) =>
    waits ? loaded.then(() => worker[fetch](...values)) : original.apply(worker, values);
  if (original) define(worker, fetch, patient, false);
}

/** @param {any} worker A BullMQ `Worker` in its constructor, which may or may not go on to run it. */
function onProcessor(worker) {
  const run = worker.run;
  if (typeof run !== "function" || typeof worker.isRunning !== "function" || !worker.toKey) return;
  const site = new Error();
  let found = false;
  const notice = () => {
    if (!found) watch(worker, "moveToActive", site);
    found = true;
  };
  /** @param {unknown[]} values */
  const noticed = (...values) => {
    notice();
    return run.apply(worker, values);
  };
  define(worker, "run", noticed, false);
  // Beside workers that run, one that was forgotten would leave its queue to grow unseen.
  if (worker.opts && !worker.opts.autorun) setTimeout(() => agent && notice(), NEVER_RUN_AFTER_MS).unref();
}

/** @param {any} queue A Bull `Queue` in its first call of `process`. */
function onProcess(queue) {
  if (queue.handlers && queue.toKey) watch(queue, "getNextJob", new Error());
}

/** @param {import("./src/messages.js").Caller} thread One in which a worker has started. */
function answer(thread) {
  withAgent((agent) => agent.admit(thread)).then(() => {
    if (!off) return;
    const channel = new (require("worker_threads").BroadcastChannel)(thread.channel);
    channel.postMessage({ type: "closed" });
    channel.close();
  });
}

/** Stand aside for the app's own agent, and answer the threads in which a worker starts. */
function followThreads() {
  const threads = require("worker_threads");
  let listening = !threads.isMainThread;
  /** @param {any} options */
  const prepare = (options) => {
    const data = options && options.workerData;
    // This is how `start()` begins in every release. It must find its port free.
    if (data && data.signedOff && data.bootId && data.settings) {
      if (data.settings.attached) return options;
      off = true;
      if (agent) agent.standAside();
      return options;
    }
    if (!listening) {
      listening = true;
      const channel = new threads.BroadcastChannel("stalldog:wake");
      channel.onmessage = (event) => answer(Object(event).data);
      channel.unref();
    }
    if (!process.versions.bun) return options;
    // Bun does not repeat a preload in a thread.
    return Object.assign({}, options, { preload: [__filename].concat(Object(options).preload || []) });
  };
  threads.Worker = new Proxy(threads.Worker, {
    construct(Worker, values, subclass) {
      try {
        values = [values[0], prepare(values[1])];
      } catch (error) {
        giveUp(error);
      }
      return Reflect.construct(Worker, values, subclass);
    },
  });
}

try {
  if (!(MARK in process)) {
    Object.defineProperty(process, MARK, { value: true });
    whenAssigned("processFn", onProcessor);
    whenAssigned("_initializingProcess", onProcess);
    if (!TOO_OLD) followThreads();
  }
} catch (error) {
  giveUp(error);
}
