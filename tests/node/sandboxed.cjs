// A processor that BullMQ runs in a child process, and that would outlive its parent.
module.exports = (job) => {
  const line = JSON.stringify({ event: "sandboxed", id: job.id, pid: process.pid });
  require("node:fs").appendFileSync(process.env.JOURNAL, `${line}\n`);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 120_000);
};
