// Several questions for Redis, sent as one script. The twin of the Python agent's batch.py.
//
// A question that fails there is asked again by itself, and so gets Redis's own error. So ask only
// what is safe to repeat.
import { causeOfRedisError } from "../outages.js";

/** It takes the questions that are asked before the caller next awaits. */
export class Batch {
  /** @type {(string | number)[][]} */
  #questions = [];
  /** @type {Promise<unknown[]>} */
  #replies;
  #redis;

  /** @param {import("./redis.js").Redis} redis */
  constructor(redis) {
    this.#redis = redis;
    this.#replies = Promise.resolve()
      .then(() => redis.run("batch", [], ...this.#questions.flat()))
      .catch((error) => {
        if (causeOfRedisError(error) !== "own") throw error;
        return this.#questions.map(() => error);
      });
  }

  /** @type {import("./redis.js").Redis["run"]} */
  run(name, keys, ...values) {
    const question = [name, keys.length, keys.length + values.length, ...keys, ...values];
    return this.#ask(question, () => this.#redis.run(name, keys, ...values));
  }

  /** @type {import("./redis.js").Redis["command"]} */
  command(...words) {
    return this.#ask(["", 0, words.length, ...words], () => this.#redis.command(...words));
  }

  /**
   * @param {(string | number)[]} question
   * @param {() => Promise<unknown>} askAgain
   */
  async #ask(question, askAgain) {
    const place = this.#questions.push(question) - 1;
    const reply = (await this.#replies)[place];
    return reply instanceof Error ? askAgain() : reply;
  }
}
