// Stock BullMQ for the differential test: `worker` is the twin of tests/apps/differential_app.py,
// and `operator` takes one JSON command a line, for the queue under either prefix.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import Redis from "ioredis";

const { FlowProducer, Queue, UnrecoverableError, Worker } = await import(`bullmq${process.env.BULLMQ}`);
const connection = { host: "127.0.0.1", port: Number(new URL(process.env.REDIS_URL).port) };

if (process.argv[2] === "worker") {
  const redis = new Redis(connection);
  const work = async ({ data, attemptsMade }) => {
    const attempt = attemptsMade + 1;
    const run = await redis.hincrby("stock-counts", String(data.key), 1);
    await redis.rpush("stock-runs", JSON.stringify({ attempt, data }));
    while (data.hold && !(await redis.exists(`go-${data.key}`))) await sleep(20);
    if (run <= (data.dies ?? 0)) process.kill(process.pid, "SIGKILL");
    if (attempt <= (data.fails ?? 0)) throw new (data.fatal ? UnrecoverableError : Error)(`failure ${attempt}`);
    return { did: data.key };
  };
  // No lock runs out by itself, however busy the machine. The test deletes those of a dead worker.
  const timings = { lockDuration: 600_000, stalledInterval: 100, maximumRateLimitDelay: 100, drainDelay: 1 };
  new Worker("jobs", work, { connection, prefix: "stock", maxStalledCount: 2, ...timings });
} else {
  const opened = {};
  const open = (prefix) => ({
    queue: new Queue("jobs", { connection, prefix }),
    flows: new FlowProducer({ connection, prefix }),
  });
  for await (const line of createInterface({ input: process.stdin })) {
    const [prefix, method, ...values] = JSON.parse(line);
    const { queue, flows } = (opened[prefix] ??= open(prefix));
    if (method === "flow") await flows.add(...values);
    else if (method === "retry") await (await queue.getJob(values[0])).retry("failed", { resetAttemptsMade: true });
    else await queue[method](...values);
    console.log("done");
  }
  process.exit();
}
