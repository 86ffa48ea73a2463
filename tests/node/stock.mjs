// The app as it was before it had the health contract: what a rollback brings back.
import { createServer } from "node:http";
import { Worker } from "bullmq5";

const connection = { host: new URL(process.env.REDIS_URL).hostname };
new Worker("store", async () => {}, { connection });
createServer((_request, response) => response.writeHead(503).end('{"ok":false}')).listen(4002);
