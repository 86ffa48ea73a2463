// An app as people write them, for the drills in tests/js. It runs on Node and on Bun.
import { appendFileSync, existsSync, writeFileSync, promises as files } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { start } from "../../worker/js/src/index.js";

const env = process.env;
const { Worker } = await import(env.LIBRARY ?? `bullmq${env.BULLMQ ?? 5}`);
const flags = new Set(env.FLAGS?.split(" "));

function note(event, id, more = {}) {
  const line = JSON.stringify({ event, id, replica: env.REPLICA_ID, pid: process.pid, ...more });
  if (env.JOURNAL) appendFileSync(env.JOURNAL, `${line}\n`);
  else console.log(line);
}

let pool, probe;
if (env.DATABASE_URL) {
  const { default: pg } = await import("pg");
  pool = new pg.Pool({ connectionString: env.DATABASE_URL, connectionTimeoutMillis: 1500 });
  probe = new pg.Pool({ ...pool.options, maxUses: 1 });
  for (const each of [pool, probe]) each.on("error", () => {});
}

function spinForGood() {
  for (;;);
}

const handlers = {
  async save({ data }) {
    await sleep(1000 * (data.work_s ?? 0));
    await pool.query("INSERT INTO edits VALUES ($1) ON CONFLICT DO NOTHING", [data.revision]);
  },
  wait: ({ data }, signal) => sleep(1000 * (data.s ?? 0), null, data.heed ? { signal } : {}),
  compute: ({ data }) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000 * data.s),
  async spells(job) {
    for (let times = job.data.times; times--; await new Promise(setImmediate)) handlers.compute(job);
  },
  render(job) {
    handlers.compute(job);
    return { toJSON: () => handlers.compute({ data: { s: job.data.result_s } }) }; // A huge result.
  },
  async steps({ data }) {
    for (let times = data.times; times--; ) await sleep(100);
  },
  hang: (job) => job.stalledCounter || new Promise(() => {}),
  fail: () => Promise.reject(new Error("no good")),
  wedge: () => sleep(300).then(spinForGood),
  crash: () => sleep(300).then(() => process.exit(3)),
  kill: () => sleep(300).then(() => process.kill(process.pid, "SIGKILL")),
  read: ({ data }) => files.readFile(data.path),
};

async function processor(job, _token, signal) {
  note("start", job.id);
  signal?.addEventListener("abort", () => note("abort", job.id, { why: signal.reason.message }));
  const result = await handlers[job.name](job, signal);
  note("end", job.id);
  return result;
}

const dog = await start({
  dependencies: pool ? { postgres: () => probe.query("SELECT 1") } : {},
  ...(flags.has("own-server") && { port: false }),
});

const url = new URL((env.REPLICA_ID === "worker-1" && env.FIRST_QUEUE_URL) || env.REDIS_URL);
const connection = { host: url.hostname, port: Number(url.port || 6379), password: url.password };
if (flags.has("never-reconnect")) connection.retryStrategy = () => null;

const workers = {};
function consume(queue, options = {}, handler = processor) {
  const worker = new Worker(queue, handler, {
    connection,
    concurrency: Number(env.CONCURRENCY ?? 10),
    drainDelay: Number(env.DRAIN_DELAY ?? 1),
    ...(env.MAX_STALLED && { maxStalledCount: Number(env.MAX_STALLED) }),
    ...(env.STALLED_INTERVAL && { stalledInterval: Number(env.STALLED_INTERVAL) }),
    ...options,
  });
  workers[queue] = worker.on("error", ({ message }) => env.NOTE_ERRORS && note("error", null, { message }));
  return worker;
}

dog.watch(consume("store", { lockDuration: Number(env.LOCK_MS ?? 120_000) }), { timeout: env.TIMEOUT });
if (flags.has("more-queues")) {
  dog.watch(consume("limited", { limiter: { max: 1, duration: 600_000 } }));
  dog.watch(consume("later"));
  dog.watch(consume("resized", { concurrency: 1 }));
  const late = consume("late", { concurrency: 1 });
  late.once("active", () => setTimeout(() => dog.watch(late), 100));
}
if (flags.has("brief")) dog.watch(consume("brief"), { timeout: "1.5s" });
if (flags.has("parks")) dog.loop("parked", { every: "3s" }).fetched();
if (flags.has("slow-start")) {
  writeFileSync("loading", "");
  while (!existsSync("loaded")) handlers.compute({ data: { s: 0.05 } });
}
if (flags.has("sandbox")) {
  dog.watch(consume("sandbox", {}, new URL("sandboxed.cjs", import.meta.url).pathname));
}

if (flags.has("loop")) {
  // Polls a table, as pgmq does. A row's `park` makes the next poll never return.
  const loop = dog.loop("inbox", { every: "500ms", needs: ["postgres"] });
  const take = "DELETE FROM inbox RETURNING id, park";
  void (async () => {
    while (await loop.ready()) {
      try {
        const { rows } = await pool.query(take);
        loop.fetched();
        for (const row of rows) await loop.run(row.id, () => note("polled", row.id));
        if (rows.some((row) => row.park)) await new Promise(() => {});
      } catch {}
      await sleep(200);
    }
  })();
}

const server = createServer(async (request, response) => {
  const [, action, queue] = request.url.split("/");
  if (action === "resize") workers[queue].concurrency = 2;
  if (action === "pause") await workers[queue].pause(true);
  if (action === "resume") workers[queue].resume();
  if (action === "close") await workers[queue].close();
  response.end(JSON.stringify(action === "health" ? await dog.health() : { app: true }));
});
const port = flags.has("own-server") ? env.HEALTH_PORT : env.APP_PORT;
if (port) server.listen(Number(port), env.HEALTH_HOST);

if (!flags.has("no-shutdown")) {
  // It stops its server first, and then awaits workers that may be parked.
  process.once("SIGTERM", async () => {
    note("shutdown", null, { running: workers.store.isRunning() });
    server.close();
    await Promise.all(Object.values(workers).map((worker) => worker.close()));
    await sleep(1000 * (env.CLEANUP_S ?? 0));
    note("cleaned_up");
    process.exit(0);
  });
}
