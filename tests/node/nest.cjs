// A NestJS worker on Bull or BullMQ. It applies by hand the decorators that TypeScript would.
require("reflect-metadata");
const { existsSync } = require("fs");
const { setTimeout: sleep } = require("timers/promises");
const { Module } = require("@nestjs/common");
const { NestFactory } = require("@nestjs/core");
const { BullModule, Process, Processor, WorkerHost } = require(`@nestjs/${process.env.KIND}`);

class Store extends (WorkerHost ?? Object) {
  async process({ name, data }) {
    while (data.file && !existsSync(data.file)) await sleep(50);
    console.log(`has run ${name}`);
  }

  onModuleDestroy() {
    console.log("shuts down");
  }
}

const connection = JSON.parse(process.env.CONNECTION);
const root = WorkerHost ? { connection } : { redis: connection, settings: { drainDelay: 1, guardInterval: 1000 } };
if (WorkerHost) {
  Processor("store", { concurrency: 2, drainDelay: 1 })(Store);
} else {
  Processor("store")(Store);
  Process({ name: "*", concurrency: 2 })(Store.prototype, "process", Object.getOwnPropertyDescriptor(Store.prototype, "process"));
}

class App {}
Module({ imports: [BullModule.forRoot(root), BullModule.registerQueue({ name: "store" })], providers: [Store] })(App);
NestFactory.createApplicationContext(App).then((app) => app.enableShutdownHooks());
