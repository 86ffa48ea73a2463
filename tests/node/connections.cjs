// One worker for each way to name a server, on three copies of BullMQ and two of Bull.
const { readFileSync } = require("fs");
const Redis = require("ioredis");
const [Bull, OldBull] = ["bull4", "bull4.0"].map(require);
const [Three, Five, Six] = ["bullmq3.0", "bullmq5", "bullmq6"].map((name) => require(name).Worker);

const { port, tlsPort, certificate, path, clusterPort } = JSON.parse(process.env.SERVERS);
const [host, patient] = ["127.0.0.1", { maxRetriesPerRequest: null, enableReadyCheck: false }];
const work = async () => {};

for (let number = 0; number < 30; number++) new Five(`many${number}`, work, { connection: { host, port } });
new Six("url", work, { connection: { url: `redis://app:p%40ss@${host}:${port}/2` } });
new Three("instance", work, { connection: new Redis({ path, ...patient }) });
new Five("tls", work, { connection: { host, port: tlsPort, tls: { ca: readFileSync(certificate) } } });
new OldBull("needless-password", `redis://:unused@${host}:${port}/3`).process(work);
new Bull("prefixed", { createClient: () => new Redis({ host, port, keyPrefix: "app:", ...patient }) }).process(work);
new Five("clustered", work, { prefix: "{bull}", connection: new Redis.Cluster([{ host, port: clusterPort }]) });
