// How the process leaves: it drains what it can, by a deadline that nothing in it can hold up.
import { setTimeout as sleep } from "node:timers/promises";
import { awakeS, rounded, until, within } from "../clock.js";
import { log } from "../log.js";
import { flush } from "../stderr.js";
import { clean, describe } from "../text.js";
import { haltApp, prepareExit } from "./hard-exit.js";
import { heldJobs } from "./meter.js";

/** EX_TEMPFAIL. Not zero, so that `restart: on-failure` brings the replica back too. */
const SELF_EXIT_CODE = 75;
const DOCKER_STOP_GRACE_S = 10;
/** How long a faulty app's own shutdown may take once it has no job worth waiting for. */
const IDLE_WAIT_S = 2;
/** The part of the stop grace that is kept for handing jobs back. */
const HAND_BACK_S = 2;
/** How long a self-exit waits for a job with no timeout, where nobody has stated a stop grace. */
const UNTIMED_JOB_GRACE_S = 300;
const ANSWER_MS = 500;
const JOBS_IN_FAREWELL = 2000;

export class Departure {
  begun = false;
  /** A stop signal has come since, so the deadline no longer moves. */
  awaited = false;
  #deadlineS = Infinity;
  #exitCode = 0;
  #forced = false;
  #ending = false;
  /** @type {import("../local-fault.js").Fault | null} */
  #cause = null;
  #waitsForJobs = true;
  #monitor;

  /** @param {import("./monitor.js").Monitor} monitor */
  constructor(monitor) {
    this.#monitor = monitor;
  }

  get leftS() {
    return this.#deadlineS < Infinity ? rounded(Math.max(0, this.#deadlineS - awakeS())) : null;
  }

  /**
   * What a self-exit is for, once it waits for no job. Until then the replica passes for healthy, so
   * that no orchestrator cuts those jobs.
   */
  get fault() {
    return this.#waitsForJobs ? null : this.#cause;
  }

  /** The app is stopping. If it is well and nobody has said how long it has, it is not hurried. */
  follow() {
    if (this.begun) return;
    const faulty = this.#monitor.orders.mayExit && this.#monitor.assess().fault !== null;
    void this.#enforce(this.#monitor.data.settings.stopGraceS ?? Infinity, faulty);
  }

  /**
   * @param {import("../local-fault.js").Fault} cause
   * @param {number | null | undefined} graceS
   */
  selfExit(cause, graceS) {
    this.#cause = cause;
    this.#exitCode = SELF_EXIT_CODE;
    this.#monitor.tell({ type: "leave" });
    void this.#enforce(graceS ?? this.#monitor.data.settings.stopGraceS, true);
  }

  /**
   * The app's thread waits in its `exit` event, so no handler will run on it again.
   * @param {number} code
   */
  async appIsExiting(code) {
    const { heartbeat, data, sandboxes } = this.#monitor;
    const interrupted = this.#interrupted();
    const signOff = () =>
      sandboxes.includes("thread") ? heartbeat?.expire() : heartbeat?.leave(interrupted);
    await this.#end(signOff, { force: this.#forced || this.#exitCode !== 0 });
    if (!(await flush())) (await prepareExit())(code); // Or the runtime would wait for that write.
    Atomics.store(data.signedOff, 0, 1);
    Atomics.notify(data.signedOff, 0);
  }

  /**
   * @param {number | null} graceS With null, the deadline moves on while a job may yet finish.
   * @param {boolean} hurried
   */
  async #enforce(graceS, hurried) {
    const [begunAtS, stepS] = [awakeS(), graceS ?? DOCKER_STOP_GRACE_S];
    const setDeadline = () => (this.#deadlineS = awakeS() + Math.max(stepS - HAND_BACK_S, stepS / 2));
    this.begun = true;
    setDeadline();
    if (hurried) {
      await until(() => {
        if (graceS === null && !this.awaited) setDeadline();
        const late = graceS === null && awakeS() - begunAtS >= UNTIMED_JOB_GRACE_S;
        return this.leftS === 0 || !this.#worthWaiting(late ? begunAtS : null);
      });
      this.#waitsForJobs = false;
      this.#deadlineS = Math.min(this.#deadlineS, awakeS() + IDLE_WAIT_S);
    }
    await until(() => this.leftS === 0);
    if (this.#ending) return;

    log("the shutdown did not end by its deadline; leaving now");
    this.#forced = true;
    this.#monitor.tell({ type: "exit", code: this.#exitCode });
    await sleep(ANSWER_MS);
    if (this.#ending) return;
    await this.#end(() => this.#monitor.heartbeat?.expire(), { force: true, halt: true });
  }

  /**
   * @param {number | null} onlyByS If given, only a job that had begun by then and has a timeout is,
   *   since a loop may go on taking jobs.
   */
  #worthWaiting(onlyByS) {
    const { meters, orders } = this.#monitor;
    this.#monitor.mirror();
    const mayFinish = (/** @type {import("./meter.js").Meter} */ meter) =>
      meter.hasTimeLeft(orders.timings.stall_after_s, onlyByS ?? Infinity) ||
      (onlyByS === null && meter.spec.timeoutS === null && meter.jobs.size > 0);
    return !this.#monitor.wedged && [...meters.values()].some(mayFinish);
  }

  /** The jobs that this ending counts against: after a crash, any of them may be the cause. */
  #interrupted() {
    const { meters, orders, heartbeat } = this.#monitor;
    const running = [...meters.values()].flatMap((meter) => {
      const jobs = this.begun ? meter.overdue(orders.timings.stall_after_s) : meter.jobs.values();
      const { bull } = meter.spec;
      return bull ? [...jobs].map((job) => bull.prefix + job.id) : [];
    });
    // An app that allows no stall has said that a job which has begun must never run again.
    const once = heartbeat?.begun().filter(({ queue }) => heartbeat.mostInterruptions[queue] === 1);
    return [...running, ...(once ?? []).map(({ queue, id }) => queue + id)];
  }

  /** With those whose handler has returned, if Redis has yet to hear of it. */
  #jobsLeft() {
    const { meters, heartbeat } = this.#monitor;
    const { listed } = heldJobs(meters.values(), Infinity);
    const known = new Set(listed.map(({ queue, id }) => `${queue}:${id}`));
    for (const claim of heartbeat?.begun() ?? []) {
      const [queue, id] = [heartbeat?.queues.get(claim.queue), claim.id].map((it) => clean(it, 100));
      if (!known.has(`${queue}:${id}`)) listed.push({ queue, id, name: "" });
    }
    return { listed: listed.slice(0, JOBS_IN_FAREWELL), unlisted: Math.max(0, listed.length - JOBS_IN_FAREWELL) };
  }

  /**
   * @param {() => Promise<void> | undefined} signOff
   * @param {{ force: boolean, halt?: boolean }} how
   */
  async #end(signOff, { force, halt }) {
    if (this.#ending) await new Promise(() => {}); // The first caller is about to end the process.
    this.#ending = true;
    const exit = force ? await prepareExit() : null;
    if (halt) await haltApp();
    for (const pid of this.#monitor.sandboxes) {
      try {
        if (pid !== "thread") process.kill(pid, "SIGKILL");
      } catch {
        // It has ended already.
      }
    }
    const cut = this.#jobsLeft();
    const names = cut.listed.map(({ id, name, queue }) => `job ${id}${name && ` (${name})`} of ${queue}`);
    if (names.length) log(`this exit cuts or strands: ${names.join("; ")}`);
    await within(1, Promise.all([this.#monitor.heartbeat?.farewell(cut), signOff()])).catch((error) =>
      log(`could not sign off; any jobs held will be rescued: ${describe(error)}`),
    );
    if (!exit) return;
    await flush();
    exit(this.#exitCode);
  }
}
