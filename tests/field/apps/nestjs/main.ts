import { BullModule, InjectQueue, Processor, WorkerHost } from "@nestjs/bullmq";
import { Controller, Get, Module, Param, Post } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { Job, Queue } from "bullmq";

const queues = [
  BullModule.forRoot({ connection: { host: process.env.REDIS_HOST } }),
  BullModule.registerQueue({ name: "squares" }),
];

@Processor("squares")
class Squares extends WorkerHost {
  async process(job: Job<number>) {
    return job.data ** 2;
  }
}

@Controller("squares")
class SquaresController {
  constructor(@InjectQueue("squares") private queue: Queue<number>) {}

  @Post(":number")
  async ask(@Param("number") number: string) {
    return { id: (await this.queue.add("square", Number(number))).id };
  }

  @Get(":id")
  async answer(@Param("id") id: string) {
    return { square: (await this.queue.getJob(id))?.returnvalue };
  }
}

@Module({ imports: queues, providers: [Squares] })
class WorkerModule {}

@Module({ imports: queues, controllers: [SquaresController] })
class ApiModule {}

if (process.argv[2] === "worker") {
  NestFactory.createApplicationContext(WorkerModule).then((app) => app.enableShutdownHooks());
} else {
  NestFactory.create(ApiModule).then((app) => app.listen(3000));
}
