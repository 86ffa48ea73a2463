// A no-op worker on Bull. NODE_PATH names the folder that has it, as bull4.
const Queue = require("bull4");

new Queue("bench", process.env.REDIS_URL).process(10, async () => {});
