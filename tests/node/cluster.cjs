// Runs plain.cjs as a web server and two workers, and replaces a process that ends.
const cluster = require("cluster");

function keep(variables) {
  cluster.fork(variables).on("exit", () => keep(variables));
}

if (cluster.isPrimary) [{ QUEUES: "" }, { APP_PORT: "" }, { APP_PORT: "" }].forEach(keep);
else require("./plain.cjs");
