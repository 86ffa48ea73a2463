// This process's lease in Redis, the locks of its jobs, and the rescue of dead processes' jobs.
// Redis has the authority: each step is one script, shared with the Python worker.
import { log } from "../log.js";
import { describe } from "../text.js";

/** @import { Held } from "../messages.js" */

export const BEAT_MS = 500;

export class Heartbeat {
  leaseS = 10;
  /** @type {Map<string, string>} Each BullMQ queue's name, by key prefix. */
  queues = new Map();
  /** @type {Record<string, number>} For each key prefix, the interruption that fails a job. */
  mostInterruptions = {};
  /** No lock is renewed for less than its worker asked for. */
  lockMs = 30_000;
  signedOff = false;
  /** @type {WeakSet<Held>} */
  #renewed = new WeakSet();
  /** @type {WeakSet<Held>} */
  #lost = new WeakSet();
  /** @type {number | null} */
  #bornMs = null;
  #redis;
  #bootId;
  #replicaId;
  #keys;
  #farewellKey;
  #readHeld;

  /**
   * @param {import("./redis.js").Redis} redis
   * @param {import("../settings.js").Settings} settings
   * @param {string} bootId
   * @param {() => Held[]} readHeld
   */
  constructor(redis, { namespace, replicaId }, bootId, readHeld) {
    this.#readHeld = readHeld;
    this.#redis = redis;
    this.#bootId = bootId;
    this.#replicaId = replicaId;
    this.#keys = ["leases", "claims", "clock"].map((name) => `${namespace}:v1:${name}`);
    this.#farewellKey = `${namespace}:v1:farewell:${bootId}`;
  }

  /**
   * @param {string} prefix
   * @param {string} queue
   * @param {{ lockMs: number, mostInterruptions: number }} limits
   */
  add(prefix, queue, { lockMs, mostInterruptions }) {
    this.queues.set(prefix, queue);
    this.lockMs = Math.max(this.lockMs, lockMs);
    this.mostInterruptions[prefix] = Math.min(this.mostInterruptions[prefix] ?? Infinity, mostInterruptions);
  }

  /** Call it just after a beat. */
  async rescue() {
    for (const [bootId, replica, jobs] of await this.#redis.run("rescue", this.#keys)) {
      if (jobs.length) log(`rescued from dead ${replica} (${bootId}): ${jobs.join(" ")}`);
    }
  }

  /**
   * Leave word of the jobs that this process ends with. Without it the watchdog goes by our last answer.
   * @param {import("../../stalldog.js").HeldJobs & { crashed?: true }} jobs
   */
  async farewell(jobs) {
    await this.#redis.run("farewell", [this.#farewellKey], JSON.stringify(jobs)).catch(() => {});
  }

  /**
   * Hand back what this process holds. Only once no handler can run.
   * @param {string[]} interrupted The keys of the jobs for which this counts as an attempt.
   */
  async leave(interrupted) {
    const jobs = await this.#signOff("leave", this.#record(this.#held()), ...interrupted);
    if (jobs?.length) log(`handed back: ${jobs.join(" ")}`);
  }

  /** End the lease of a process that lives on, and so leave its jobs where they are. */
  async withdraw() {
    await this.#signOff("leave", JSON.stringify({ queues: [], claims: [] }));
  }

  /** A handler may run to the very end, so leave the jobs to a rescuer, two beats from now. */
  async expire() {
    await this.#signOff("seen_dead");
  }

  /**
   * @param {string} script
   * @param {string[]} values
   */
  #signOff(script, ...values) {
    this.signedOff = true;
    return this.#redis.run(script, this.#keys, this.#bootId, ...values).catch((error) => {
      log(`could not sign off; any jobs held will be rescued: ${describe(error)}`);
    });
  }

  /** @param {(note: Held) => void} onLost */
  async beat(onLost) {
    if (this.signedOff) return;
    const held = this.#held();
    const lockMs = Math.round(Math.max(this.lockMs, 3000 * this.leaseS));
    const values = [this.#bootId, this.#record(held), lockMs];
    const [bornMs, , lost] = await this.#redis.run("beat", this.#keys, ...values);
    // If Redis came back empty, nobody took these jobs: the running handler is their only copy.
    const emptied = this.#bornMs !== null && this.#bornMs !== bornMs;
    this.#bornMs = bornMs;
    held.forEach((note, position) => {
      if (!lost.includes(position + 1)) return this.#renewed.add(note);
      this.#lost.add(note);
      // One that we never saw there is not lost: REDIS_URL may name another server than BullMQ's.
      if (this.#renewed.has(note) && !emptied) onLost(note);
    });
  }

  /** The claims whose handlers have begun, and may have ended. */
  begun() {
    return this.#held().flatMap(({ claim }) => (claim.waiting ? [] : claim));
  }

  #held() {
    return this.#readHeld().filter((note) => !this.#lost.has(note));
  }

  /** @param {Held[]} held */
  #record(held) {
    return JSON.stringify({
      replica: this.#replicaId,
      lease_ms: Math.round(this.leaseS * 1000),
      beat_ms: BEAT_MS,
      queues: [...this.queues.keys()],
      most_interruptions: this.mostInterruptions,
      claims: held.map((note) => note.claim),
    });
  }
}
