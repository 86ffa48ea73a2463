// The parts of worker/js that need no process of their own. tests/js runs this under Node.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import { Chain } from "../../worker/js/src/app/chain.js";
import { Outcomes } from "../../worker/js/src/app/outcomes.js";
import { SharedJobsReader, SharedJobsWriter } from "../../worker/js/src/shared-jobs.js";
import { placeAmong } from "../../worker/js/src/monitor/container.js";
import { Meter } from "../../worker/js/src/monitor/meter.js";
import { parseReply } from "../../worker/js/src/monitor/redis.js";
import { readSettings } from "../../worker/js/src/settings.js";
import { withoutData } from "../../worker/js/src/text.js";
import { asRedisUrl } from "../../worker/js/src/urls.js";

const counts = () => ({ replies: new Uint32Array(1), jobs: new Uint32Array(1) });

test("silence counts from a free slot, and a pause that is not renewed stops hiding it", () => {
  let now = 0;
  const meter = new Meter({ concurrency: 1, fetchEveryS: 1, timeoutS: 30 }, counts(), () => now);
  const at = (moment) => ((now = moment), meter.read(10, {}));
  meter.mirror([{ job: 1, id: "a", name: "save" }]);
  assert.deepEqual([at(40).fetch_silence_s, at(40).overdue, at(41).overdue], [0, 0, 1]);
  meter.mirror([]);
  assert.equal(at(44).fetch_silence_s, 3);
  meter.pause("rate_limit");
  assert.deepEqual([at(44.5).paused_reason, at(65).fetch_silence_s], ["rate_limit", 20]);
});

test("time in which the event loop was blocked slows silence, and does not start it again", () => {
  let now = 0;
  const meter = new Meter({ concurrency: 1, fetchEveryS: 1, timeoutS: null }, counts(), () => now);
  while (now < 20) (now++, meter.discount(0.75));
  assert.equal(meter.read(10, {}).fetch_silence_s, 5);
});

test("the quieter of two connections counts, less what it is normally quieter by", () => {
  let now = 0;
  const shared = { ...counts(), polls: new Uint32Array(1) };
  const meter = new Meter({ concurrency: 1, fetchEveryS: 5, pollEveryS: 8 }, shared, () => now);
  const after = (seconds, count) => ((now += seconds), count[0]++, meter.mirror([]), meter.read(10, {}).fetch_silence_s);
  assert.deepEqual([after(20, shared.replies), after(1, shared.polls), after(1, shared.replies)], [17, 1, 0]);
});

test("beside it in a container are neither its own children nor what its jobs left behind", () => {
  const rows = [
    [1, "init", 0, 1, 0],
    [2, "manager", 1, 2, 1],
    [3, "own", 2, 2, 2],
    [4, "child", 3, 2, 20],
    [5, "web", 2, 2, 30],
    [6, "orphan", 1, 2, 40],
    [7, "its child", 6, 7, 41],
    [8, "cron", 1, 8, 50],
    [9, "exec", 0, 9, 60],
    [10, "cron", 1, 2, 3],
  ];
  const processes = new Map(rows.map(([pid, name, parent, group, bornTick]) => [pid, { name, parent, group, bornTick }]));
  assert.deepEqual(placeAmong(processes, 3, 10, 5), { parents: ["manager", "init"], beside: ["cron", "web"], detached: false });
  assert.deepEqual(placeAmong(processes, 1, 10, 0), { parents: [], beside: [], detached: false });
  assert.deepEqual(placeAmong(processes, 3, 30, 20).beside, ["child", "cron", "web"], "one that a shell left to it");
  assert.equal(placeAmong(processes, 9, 10, 5), null);
});

test("a job has time left within its timeout, if it began early enough", () => {
  let now = 100;
  const meters = [30, null].map((timeoutS) => new Meter({ timeoutS }, counts(), () => now));
  for (const meter of meters) meter.mirror([{ job: 1, id: "a", name: "save" }]);
  const at = (moment, ...begunBy) => ((now = moment), meters.map((it) => it.hasTimeLeft(10, ...begunBy)));
  assert.deepEqual(at(140), [true, false]);
  assert.deepEqual([at(141)[0], at(120, 100)[0], at(120, 99)[0]], [false, true, false]);
});

test("a job is overdue later by the time that another blocked the loop, up to that one's timeout", () => {
  let now = 0;
  const [brief, long] = [5, 30].map((timeoutS) => new Meter({ timeoutS }, counts(), () => now));
  for (const meter of [brief, long]) meter.mirror([{ job: 1, id: "a", name: "save" }]);
  const holders = long.withTimeLeft(0);
  const at = (moment) => ((now = moment), [brief, long].map((it) => it.overdue(10).length));
  for (const meter of [brief, long]) meter.credit(20, holders);
  assert.deepEqual([at(35), at(36), at(41)], [[0, 0], [1, 0], [1, 1]]);
  brief.credit(1000, holders);
  assert.deepEqual([at(45)[0], at(46)[0]], [0, 1]);
});

test("job_timeout is the limit of a job that has none, and never replaces the app's", () => {
  let now = 0;
  const meter = new Meter({ queue: "store", timeoutS: null }, counts(), () => now);
  meter.jobTimeouts = new Map([["save", 5]]);
  meter.mirror([{ job: 1, id: "a", name: "save" }, { job: 2, id: "b", name: "save", timeoutS: 60 }, { job: 3, id: "c", name: "load" }]);
  const at = (moment) => ((now = moment), meter.overdue(10).map((job) => job.id));
  assert.deepEqual([at(15), at(16), at(71)], [[], ["a"], ["a", "b"]]);
});

test("outcomes stay few when each job has a name of its own, and an old slow run is forgotten", () => {
  let now = 0;
  const outcomes = new Outcomes(() => now);
  for (let n = 0; n < 1000; n++) outcomes.finished(`job ${n}`, now++ - 7);
  const { tasks } = outcomes.news();
  assert.deepEqual([tasks.length, tasks[0].name, tasks[0].longestBeforeS], [50, "job 999", 8]);
  assert.equal(outcomes.news(), null);
  now += 301;
  const [{ longestS, longestBeforeS }] = outcomes.news().tasks;
  assert.deepEqual([longestS, longestBeforeS], [-1, -1]);
});

test("anything that is thrown counts as a failure, and throws nothing more", () => {
  const outcomes = new Outcomes(() => 0);
  const unreadable = new Proxy({}, { get: () => assert.fail() });
  [undefined, "text", Object.create(null), unreadable].forEach((error, n) => outcomes.failed(`${n}`, `${n}`, error));
  const errors = outcomes.news().tasks.map((task) => task.error);
  assert.deepEqual(errors, ["Error: undefined", "Error: text", "Error", "an error that cannot be read"]);
});

test("jobs too short to be seen are counted, also past the end of the shared counter", () => {
  let now = 0;
  const shared = counts();
  const meter = new Meter({ concurrency: 1, fetchEveryS: 1, timeoutS: null }, shared, () => now);
  for (const jobs of [2 ** 32 - 1, 3, 0]) {
    now += 5;
    shared.jobs[0] += jobs;
    meter.mirror([]);
  }
  const { jobs_taken, last_job_taken_age_s, fetch_silence_s } = meter.read(10, {});
  assert.deepEqual([jobs_taken, last_job_taken_age_s, fetch_silence_s], [2 ** 32 + 2, 5, 5]);
});

test("shared memory holds a note of any length, and uses its slots again", () => {
  const reader = new SharedJobsReader();
  let slots = 0;
  const writer = new SharedJobsWriter((memory) => (slots++, reader.add(memory)));
  writer.put({ id: "stays" });
  const [stays] = reader.read();
  for (const id of Array(50).fill(["short", "語🐕\ud800".repeat(5000)]).flat()) {
    const slot = writer.put({ id });
    assert.deepEqual(reader.read(), [stays, { id }]);
    writer.remove(slot);
  }
  assert.equal(reader.read()[0], stays);
  assert.deepEqual([reader.read().length, slots], [1, 3]);
});

test("a running job is read as it was written, with or without a timeout", () => {
  const reader = new SharedJobsReader();
  const writer = new SharedJobsWriter((memory) => reader.add(memory));
  const name = "語🐕\ud800".repeat(500);
  writer.putRunning(2 ** 40, 1, "7", name, 1.5);
  writer.putRunning(3, 2, "", "", NaN);
  assert.deepEqual(reader.read(), [
    { job: 2 ** 40, consumer: 1, id: "7", name, timeoutS: 1.5 },
    { job: 3, consumer: 2, id: "", name: "" },
  ]);
});

test("a chain keeps its order, whichever item leaves it and however often", () => {
  for (const gone of "abc") {
    const chain = new Chain();
    const [a, b, c, d] = [..."abcd"].map((name) => ({ name, earlier: null, later: null }));
    for (const item of [a, b, c]) chain.add(item);
    for (const item of Array(2).fill({ a, b, c }[gone])) chain.delete(item);
    chain.add(d);
    assert.equal([...chain].map((it) => it.name).join(""), "abcd".replace(gone, ""));
  }
});

test("a note that another thread is replacing is never read in part", async () => {
  const scribble = `
    const { parentPort, workerData } = require("node:worker_threads");
    import(workerData).then(({ SharedJobsWriter }) => {
      const writer = new SharedJobsWriter((memory) => parentPort.postMessage(memory));
      for (let n = 0; ; n++) {
        const slot = writer.put({ id: String(n % 10).repeat(50 + (n % 10)) });
        for (let spin = n % 500; spin--; ) Atomics.load(slot.head, 0);
        writer.remove(slot);
      }
    });`;
  const workerData = new URL("../../worker/js/src/shared-jobs.js", import.meta.url).href;
  const thread = new Worker(scribble, { eval: true, workerData });
  const reader = new SharedJobsReader();
  reader.add(await new Promise((resolve) => thread.once("message", resolve)));
  thread.unref();
  for (let seen = 0; seen < 200_000; ) {
    for (const { id } of reader.read()) {
      assert.equal(id, id[0].repeat(50 + Number(id[0])));
      seen++;
    }
  }
  await thread.terminate();
});

test("a reply is read only once all of it is there", () => {
  const bytes = Buffer.from("*3\r\n:-1\r\n*2\r\n$4\r\né\r\n\r\n$-1\r\n+OK\r\n");
  for (let end = 0; end < bytes.length; end++) assert.equal(parseReply(bytes.subarray(0, end), 0), null);
  assert.deepEqual(parseReply(bytes, 0).value, [-1, ["é\r\n", null], "OK"]);
});

test("a Redis URL takes redis-py's options", () => {
  const overSocket = asRedisUrl("unix:///run/my%20redis.sock?db=2&username=app&password=p%40ss");
  const address = { path: "/run/my redis.sock" };
  assert.deepEqual(overSocket, { address, tls: null, username: "app", password: "p@ss", database: 2 });
  assert.equal(asRedisUrl("rediss://redis?ssl_min_version=772").tls.minVersion, "TLSv1.3");
  for (const option of ["db=one", "ssl_cert_reqs=maybe", "ssl_min_version=1.3"]) {
    assert.throws(() => asRedisUrl(`rediss://redis?${option}`));
  }
});

test("an option wins over the variables, and a bad one is refused", () => {
  const environment = { WATCHDOG_HEALTH_PORT: "4012", REDIS_URL: "the app's own" };
  const { port, redis, warnings } = readSettings({ port: 4022, redisUrl: "redis://mine" }, environment);
  assert.deepEqual([port, redis.address.host, warnings], [4022, "mine", []]);
  for (const [name, value] of [["port", 70000], ["redisUrl", "redis://:secret#1@redis"]]) {
    const message = new RegExp(`^${name}: (?!.*secret).*$`);
    assert.throws(() => readSettings({ [name]: value }, {}), { name: "ConfigError", message });
  }
});

test("a job's error keeps its wording, and loses the job's data", () => {
  for (const [text, shown = text] of [
    ["TypeError: Cannot read properties of undefined (reading 'email')"],
    ["Error: connect ECONNREFUSED 10.0.0.5:5432"],
    ["Error: ENOENT: no such file or directory, open '/in/ada.pdf'", "Error: ENOENT: no such file or directory, open '…'"],
    ['Error: can\'t bill {"name":"Ada"}\nAda', "Error: can't bill …"],
    ["Error: 404 for https://shop.test/users/ada from ada@shop.test", "Error: 404 for https://shop.test/… from …"],
  ]) {
    assert.equal(withoutData(text), shown);
  }
});

test("jobs that fail in turn at each retry count once each", () => {
  const outcomes = new Outcomes(() => 0);
  for (const id of "ababab") outcomes.failed("save", id, "no");
  assert.equal(outcomes.news().failedInARow, 2);
});
