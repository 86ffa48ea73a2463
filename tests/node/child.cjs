// A sandboxed processor. It takes as long to load as the file `slow` is there, and ends after a
// job that is its `last`.
const { appendFileSync, existsSync } = require("fs");

while (existsSync("slow")) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);

module.exports = async (job) => {
  appendFileSync(process.env.JOURNAL, `${JSON.stringify({ event: "sandboxed", id: job.id, pid: process.pid })}\n`);
  if (job.data.last) setTimeout(() => process.exit(0), 100);
};
