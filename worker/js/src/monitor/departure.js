// How the process leaves: it drains what it can, by a deadline that nothing in it can hold up.
import { setTimeout as sleep } from "node:timers/promises";
import { awakeS, rounded, until, within } from "../clock.js";
import { log } from "../log.js";
import { flush } from "../stderr.js";
import { clean, describe } from "../text.js";
import { haltApp, prepareExit } from "./hard-exit.js";
import { heldJobs } from "./meter.js";

/** @import { Heartbeat } from "./heartbeat.js" */

/** EX_TEMPFAIL. Not zero, so that `restart: on-failure` brings the replica back too. */
const SELF_EXIT_CODE = 75;
const DOCKER_STOP_GRACE_S = 10;
/** How long a faulty app's own shutdown may take once it has no job worth waiting for. */
const IDLE_WAIT_S = 2;
/** A dead connection alone holds n8n's up for 2.5 s, and after one that is cut short it starts 10 s later. */
const ATTACHED_IDLE_WAIT_S = 5;
/** The part of the stop grace that is kept for handing jobs back. */
const HAND_BACK_S = 2;
/** How long a self-exit waits for a job with no timeout, where nobody has stated a stop grace. */
const UNTIMED_JOB_GRACE_S = 300;
const ANSWER_MS = 500;
/** For a fetch under way to bring its job, or for the result of the last one to be stored. */
const LULL_MS = 300;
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

  get #heartbeats() {
    return this.#monitor.brokers.flatMap((broker) => broker.heartbeat ?? []);
  }

  /** The app is stopping. If it is well and nobody has said how long it has, it is not hurried. */
  follow() {
    if (this.begun) return;
    const faulty = this.#monitor.orders.mayExit && this.#monitor.assess().fault !== null;
    void this.#enforce(this.#monitor.data.settings.stopGraceS ?? Infinity, faulty);
  }

  /**
   * @param {import("../local-fault.js").Fault | null} cause Null where only the watchdog can judge.
   * @param {number | null | undefined} graceS
   */
  selfExit(cause, graceS) {
    this.#cause = cause;
    this.#exitCode = SELF_EXIT_CODE;
    if (!this.#monitor.data.settings.attached) this.#monitor.main.tell({ type: "leave" });
    void this.#enforce(graceS ?? this.#monitor.data.settings.stopGraceS, true);
  }

  /**
   * The app's thread waits in its `exit` event, so no handler will run on it again.
   * @param {number} code
   * @param {boolean} orderly By the app's own account. It also is if we knew that it was stopping.
   */
  async appIsExiting(code, orderly) {
    const { data, sandboxes, threads } = this.#monitor;
    const othersRun = sandboxes.includes("thread") || threads.length > 1;
    /** @param {Heartbeat} heartbeat */
    const signOff = (heartbeat) => (othersRun ? heartbeat.expire() : heartbeat.leave(interrupted.get(heartbeat) ?? []));
    const interrupted = new Map(this.#heartbeats.map((it) => [it, this.#interrupted(it)]));
    await this.#end(signOff, { force: this.#forced || this.#exitCode !== 0, crashed: !orderly && !this.begun });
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
    const { main, threads, data } = this.#monitor;
    const { attached } = data.settings;
    const waitForJobs = () =>
      until(() => {
        if (graceS === null && !this.awaited) setDeadline();
        const late = graceS === null && !attached && awakeS() - begunAtS >= UNTIMED_JOB_GRACE_S;
        return this.leftS === 0 || !this.#worthWaiting(late ? begunAtS : null);
      });
    if (hurried && attached) {
      // An app's own shutdown may cut its jobs, so it begins only when they are done.
      for (const thread of threads) thread.tell({ type: "drain" });
      do await waitForJobs().then(() => sleep(LULL_MS));
      while (this.leftS !== 0 && this.#worthWaiting(null));
      main.tell({ type: "leave" });
    }
    if (hurried) {
      await waitForJobs();
      this.#waitsForJobs = false;
      this.#deadlineS = Math.min(this.#deadlineS, awakeS() + (attached ? ATTACHED_IDLE_WAIT_S : IDLE_WAIT_S));
    }
    await until(() => this.leftS === 0);
    if (this.#ending) return;

    log("the shutdown did not end by its deadline; leaving now");
    this.#forced = true;
    main.tell({ type: "exit", code: this.#exitCode });
    await sleep(ANSWER_MS);
    if (this.#ending) return;
    await this.#end((heartbeat) => heartbeat.expire(), { force: true, halt: true });
  }

  /**
   * @param {number | null} onlyByS If given, only a job that had begun by then and has a timeout is,
   *   since a loop may go on taking jobs.
   */
  #worthWaiting(onlyByS) {
    const { threads, orders } = this.#monitor;
    this.#monitor.mirror();
    const mayFinish = (/** @type {import("./meter.js").Meter} */ meter) =>
      meter.hasTimeLeft(orders.timings.stall_after_s, onlyByS ?? Infinity) ||
      (onlyByS === null && meter.hopeful.some((job) => job.timeoutS === null));
    return threads.some((thread) => !thread.wedged && [...thread.meters.values()].some(mayFinish));
  }

  /**
   * The jobs that this ending counts against: after a crash, any of them may be the cause.
   * @param {Heartbeat} heartbeat
   */
  #interrupted(heartbeat) {
    const { meters, orders } = this.#monitor;
    const running = meters.flatMap((meter) => {
      const jobs = this.begun ? meter.overdue(orders.timings.stall_after_s) : meter.jobs.values();
      const { bull } = meter.spec;
      return bull && meter.broker?.heartbeat === heartbeat ? [...jobs].map((job) => bull.prefix + job.id) : [];
    });
    // An app that allows no stall has said that a job which has begun must never run again.
    const once = heartbeat.begun().filter(({ queue }) => heartbeat.mostInterruptions[queue] === 1);
    return [...running, ...once.map(({ queue, id }) => queue + id)];
  }

  /** With those whose handler has returned, if Redis has yet to hear of it. */
  #jobsLeft() {
    const { listed } = heldJobs(this.#monitor.meters, Infinity);
    const known = new Set(listed.map(({ queue, id }) => `${queue}:${id}`));
    for (const heartbeat of this.#heartbeats) {
      for (const claim of heartbeat.begun()) {
        const [queue, id] = [heartbeat.queues.get(claim.queue), claim.id].map((it) => clean(it, 100));
        if (!known.has(`${queue}:${id}`)) listed.push({ queue, id, name: "", started: true });
      }
    }
    return { listed: listed.slice(0, JOBS_IN_FAREWELL), unlisted: Math.max(0, listed.length - JOBS_IN_FAREWELL) };
  }

  /**
   * @param {(heartbeat: Heartbeat) => Promise<void>} signOff
   * @param {{ force: boolean, halt?: boolean, crashed?: boolean }} how
   */
  async #end(signOff, { force, halt, crashed }) {
    if (this.#ending) await new Promise(() => {}); // The first caller is about to end the process.
    this.#ending = true;
    const goodbye = crashed ? null : this.#monitor.ordersByUrl.sayGoodbye();
    const exit = force ? await prepareExit() : null;
    if (halt) await haltApp(() => this.#monitor.stacks.blockedOn(this.#monitor.main));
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
    const farewell = crashed ? { ...cut, crashed } : cut;
    const lastWords = this.#heartbeats.flatMap((heartbeat) => [heartbeat.farewell(farewell), signOff(heartbeat)]);
    await within(1, Promise.all(lastWords)).catch((error) =>
      log(`could not sign off; any jobs held will be rescued: ${describe(error)}`),
    );
    await goodbye;
    if (!exit) return;
    await flush();
    exit(this.#exitCode);
  }
}
