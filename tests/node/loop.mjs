// An app with one polling loop and no library. A file in its folder stalls it: `park` stops the
// polls, `write` has it write to standard error until that blocks, and a FIFO `read` holds a thread
// of the pool. `job` is a job that lasts as long as the file. With STEADY each poll brings such a
// job, which fails while there is a file `broken-PID`.
import { existsSync, promises as files, writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { start } from "../../worker/js/src/index.js";

const { CHECK_ERROR, STEADY } = process.env;
const failing = () => Promise.reject(new Error(CHECK_ERROR));
const dog = await start({ dependencies: CHECK_ERROR ? { postgres: failing } : {} });

const loop = dog.loop("inbox", { every: "200ms", needs: [], concurrency: STEADY ? 1 : 2 });
const job = async () => {
  while (existsSync("job")) await sleep(50);
  if (existsSync(`broken-${process.pid}`)) throw new RangeError("no login");
};
let id = 1;
if (existsSync("job")) void loop.run(id, job, "letter");
while (await loop.ready()) {
  loop.fetched();
  if (STEADY) await loop.run(++id, job, "letter").catch(() => {});
  if (existsSync("park")) await sleep(3_600_000);
  if (existsSync("read")) await files.readFile("read");
  if (existsSync("write")) writeSync(2, "a line of the app's\n");
  await sleep(100);
}
