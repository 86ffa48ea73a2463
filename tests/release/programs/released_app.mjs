// An app that gives every option of the release. SIGUSR1 parks its polling loop.
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Worker } from "bullmq";
import * as stalldog from "stalldog";

const env = process.env;
console.log("loaded", fileURLToPath(import.meta.resolve("stalldog")));

const refusal = await stalldog.start({ port: "no port" }).catch((error) => error);
if (!(refusal instanceof stalldog.ConfigError)) throw new Error(`not a ConfigError: ${refusal}`);
const dog = await stalldog.start({
  dependencies: { api: () => true },
  redisUrl: env.REDIS_URL,
  port: Number(env.HEALTH_PORT),
});

const hold = async (job) => (job.data.in === env.REPLICA_ID ? new Promise(() => {}) : env.REPLICA_ID);
const options = { connection: { url: env.REDIS_URL }, concurrency: 1, drainDelay: 1 };
dog.watch(new Worker("store", hold, options), { timeout: env.TIMEOUT ?? "1h", needs: ["api"] });

let parked = false;
process.on("SIGUSR1", () => (parked = true));
process.on("SIGUSR2", () => dog.drain());
const loop = dog.loop("inbox", { every: "500ms", concurrency: 2, timeout: "1h", needs: ["api"] });
if ((await loop.run(1, (signal) => signal.aborted)) !== false) throw new Error("no signal");

const members = (it) => Object.fromEntries(Object.keys(it).map((key) => [key, typeof it[key]]));
const api = { exports: members(stalldog), dog: members(dog), loop: members(loop) };
console.log("api", JSON.stringify({ ...api, contract: (await dog.health()).contract }));

while (await loop.ready()) {
  if (!parked) loop.fetched();
  await sleep(100);
}
loop.close();
