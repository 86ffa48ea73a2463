// A sandboxed processor. It takes as long to load as the file `slow` is there.
const { appendFileSync, existsSync } = require("fs");

const whileThereIs = (file) => {
  while (existsSync(file)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
};

whileThereIs("slow");

module.exports = async (job) => {
  appendFileSync(process.env.JOURNAL, `${JSON.stringify({ event: "sandboxed", id: job.id, pid: process.pid })}\n`);
  whileThereIs(job.data.file || "");
};
