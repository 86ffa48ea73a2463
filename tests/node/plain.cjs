// An app that has never heard of Stalldog, on any version of Bull or BullMQ. Its own port takes orders
// from the tests. Its syntax is that of Node 14.
const { appendFileSync, existsSync } = require("fs");
const { execFileSync } = require("child_process");
const { createServer } = require("http");
const { connect } = require("net");
const threads = require("worker_threads");

const env = process.env;
const flags = new Set((env.FLAGS || "").split(" "));
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const note = (event, id) => appendFileSync(env.JOURNAL, `${JSON.stringify({ event, id, pid: process.pid })}\n`);

const handlers = {
  wait: ({ s = 0 }) => sleep(1000 * s),
  compute: ({ s }) => void Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000 * s),
  async until({ file }) {
    while (!existsSync(file)) await sleep(50);
  },
  fail: () => Promise.reject(new Error("no good")),
  socket: ({ port }) => new Promise((resolve) => connect(port, "127.0.0.1").on("close", resolve)),
  spin({ file }) {
    while (!existsSync(file)) handlers.compute({ s: 0.05 });
  },
  native: ({ fifo }) => void execFileSync("cat", [fifo]),
  async fussy({ bad }) {
    await sleep(20);
    if (bad || existsSync(`broken-${process.pid}`)) throw new RangeError("no login for redis://app:secret@db");
  },
  async putOff(_, job) {
    await job.moveToDelayed(Date.now() + 86400000, job.token);
    throw Object.assign(new Error("DelayedError"), { name: "DelayedError" });
  },
};

async function processor(job) {
  note("start", job.id);
  await handlers[job.name](job.data, job);
  note("end", job.id);
}

const QUICK = env.DEFAULT_TIMINGS ? {} : { drainDelay: 1 };
const worker = JSON.parse(env.CONNECTION);
const producer = JSON.parse(env.PRODUCER || env.CONNECTION);
const quiet = (emitter) => emitter.on("error", () => {});
const never = () => new Promise(() => {});

function bullmq({ Queue, Worker }) {
  class OwnWorker extends Worker {
    resume() {
      if (!this.opts.deaf) return super.resume();
    }
  }
  const settings = { backoffStrategy: never, backoffStrategies: { never } };
  return {
    produce: (name) => quiet(new Queue(name, { connection: producer })),
    consume: (name, { connection = worker, sandbox, ...options } = {}) =>
      quiet(new OwnWorker(name, sandbox || processor, { connection, concurrency: 3, settings, ...QUICK, ...options })),
    pause: (consumer) => consumer.pause(true),
    resume: (consumer) => consumer.resume(),
  };
}

function bull(Queue) {
  return {
    produce: (name) => new Queue(name, { redis: { ...producer } }),
    consume(name, { connection = worker, sandbox, ...options } = {}) {
      const settings = env.DEFAULT_TIMINGS ? {} : { ...QUICK, guardInterval: 1000, retryProcessDelay: 500 };
      const queue = new Queue(name, { redis: { ...connection }, settings, ...options });
      // Three slots in all, of which each takes a job of any name.
      for (const kind of Object.keys(handlers)) {
        queue.process(kind, { wait: 2, compute: 1 }[kind] || 0, sandbox || processor).catch(() => {});
      }
      return queue;
    },
    pause: (consumer) => consumer.pause(true, true),
    resume: (consumer) => consumer.resume(true),
  };
}

function serve(library) {
  const kit = library.Worker ? bullmq(library) : bull(library);
  const [producers, consumers, others] = [{}, {}, {}];
  const queueOf = (name) => producers[name] || (producers[name] = kit.produce(name));
  const orders = {
    add: async ({ queue, name, data, options }) => (await queueOf(queue).add(name, data, options)).id,
    addMany: ({ queue, name, data, count }) => queueOf(queue).addBulk(Array(count).fill({ name, data })).then(() => count),
    state: async ({ queue, id }) => (await queueOf(queue).getJob(id)).getState(),
    consume: ({ queue, options }) => void (consumers[queue] = kit.consume(queue, options)),
    pause: ({ queue }) => kit.pause(consumers[queue]),
    resume: ({ queue }) => kit.resume(consumers[queue]),
    pauseAll: ({ queue }) => queueOf(queue).pause(),
    close: ({ queue }) => void consumers[queue].close(),
    closeForError: ({ queue }) => void consumers[queue].once("error", () => consumers[queue].close()).emit("error", new Error()),
    resize: ({ queue, slots }) => void (consumers[queue].concurrency = slots),
    exit: ({ code }) => void setTimeout(() => process.exit(code), 50),
    crash: () => void setTimeout(() => handlers.nothing(), 50),
    thread: ({ queue }) => void (others[queue] = new threads.Worker(__filename, { workerData: queue })),
    terminate: ({ queue }) => others[queue].terminate(),
    pid: () => process.pid,
    listeners: () => process.eventNames().map((name) => [String(name), process.listenerCount(name)]),
    async explicit({ from, queue, options }) {
      const dog = await (await import(from)).start({ dependencies: { disk: () => !existsSync("down") } });
      if (!consumers[queue]) consumers[queue] = kit.consume(queue);
      dog.watch(consumers[queue], options);
    },
  };
  if (!threads.isMainThread) return kit.consume(threads.workerData);
  for (const queue of (env.QUEUES || "").split(" ").filter(Boolean)) orders.consume({ queue });
  if (env.SLOW_START_S) setTimeout(() => handlers.compute({ s: Number(env.SLOW_START_S) }));

  if (flags.has("hasty")) process.on("SIGTERM", () => (note("shutdown"), process.exit(0)));
  if (flags.has("stops-itself")) process.on("uncaughtException", () => process.kill(process.pid, "SIGTERM"));
  if (flags.has("reraises")) process.once("SIGTERM", () => process.kill(process.pid, "SIGTERM"));
  if (!env.APP_PORT) return;
  createServer(async (request, response) => {
    // A watchdog also looks on the ports after the health port, if the app is slow to start.
    if (request.url === "/health") return response.writeHead(404).end();
    const { order, ...details } = JSON.parse(decodeURIComponent(request.url.slice(1)));
    const result = await Promise.resolve(details).then(orders[order]).catch((error) => ({ error: error.stack }));
    response.end(JSON.stringify({ result }));
  }).listen(Number(env.APP_PORT), "127.0.0.1");
}

module.exports = serve;
if (env.LIBRARY) serve(require(env.LIBRARY));
