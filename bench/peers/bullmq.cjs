// BullMQ for Node, and with the argument `watched` the same under our adapter.
// NODE_PATH names the folder that has BullMQ, as bullmq6.
const { Worker } = require("bullmq6");

const jobs = Number(process.env.JOBS);
const { hostname: host, port } = new URL(process.env.REDIS_URL);
let count = 0;

async function noop() {
  count += 1;
  if (count === Math.floor(jobs / 5) || count === jobs) {
    console.log(`bench ${count} ${performance.now() / 1000}`);
  }
}

async function main() {
  const watched = process.argv[2] === "watched";
  const dog = watched && (await (await import("../../worker/js/src/index.js")).start());
  const connection = { host, port: Number(port) };
  const worker = new Worker("bench", noop, { connection, concurrency: 10 });
  if (dog) dog.watch(worker);
}

main();
