// How the process leaves: it drains what it can, by a deadline that nothing in it can hold up.
import { setTimeout as sleep } from "node:timers/promises";
import { awakeS, rounded, until, within } from "../clock.js";
import { log } from "../log.js";
import { haltApp, prepareExit } from "./force.js";

/** EX_TEMPFAIL. Not zero, so that `restart: on-failure` brings the replica back too. */
const SELF_EXIT_CODE = 75;
const DOCKER_STOP_GRACE_S = 10;
/** How long a faulty app's own shutdown may take once it has no job worth waiting for. */
const IDLE_WAIT_S = 2;
/** The part of the stop grace that is kept for handing jobs back. */
const HAND_BACK_S = 2;
const ANSWER_MS = 500;

export class Departure {
  begun = false;
  #deadlineS = Infinity;
  #exitCode = 0;
  #forced = false;
  #ending = false;
  #monitor;

  /** @param {import("./monitor.js").Monitor} monitor */
  constructor(monitor) {
    this.#monitor = monitor;
  }

  get leftS() {
    return this.#deadlineS < Infinity ? rounded(Math.max(0, this.#deadlineS - awakeS())) : null;
  }

  /** The app is stopping. If it is well and nobody has said how long it has, it is not hurried. */
  follow() {
    if (this.begun) return;
    const faulty = this.#monitor.orders.mayExit && this.#monitor.assess().fault !== null;
    void this.#enforce(this.#monitor.data.settings.stopGraceS ?? Infinity, faulty);
  }

  /** @param {number | null | undefined} graceS */
  selfExit(graceS) {
    this.#exitCode = SELF_EXIT_CODE;
    this.#monitor.tell({ type: "leave" });
    void this.#enforce(graceS ?? this.#monitor.data.settings.stopGraceS ?? DOCKER_STOP_GRACE_S, true);
  }

  /** The app's thread waits in its `exit` event, so no handler will run on it again. */
  async appIsExiting() {
    const { heartbeat, data, sandboxes } = this.#monitor;
    const interrupted = this.#interrupted();
    const signOff = () =>
      sandboxes.includes("thread") ? heartbeat?.expire() : heartbeat?.leave(interrupted);
    await this.#end(signOff, { force: this.#forced || this.#exitCode !== 0 });
    Atomics.store(data.signedOff, 0, 1);
    Atomics.notify(data.signedOff, 0);
  }

  /**
   * @param {number} graceS
   * @param {boolean} hurried
   */
  async #enforce(graceS, hurried) {
    this.begun = true;
    this.#deadlineS = awakeS() + Math.max(graceS - HAND_BACK_S, graceS / 2);
    if (hurried) {
      await until(() => this.leftS === 0 || !this.#worthWaiting());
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

  #worthWaiting() {
    const { consumers } = this.#monitor.assess().health.local;
    return consumers.some((consumer) => consumer.in_flight > consumer.overdue);
  }

  /** The jobs that this ending counts against: after a crash, any of them may be the cause. */
  #interrupted() {
    const { meters, orders } = this.#monitor;
    return [...meters.values()].flatMap((meter) => {
      const jobs = this.begun ? meter.overdue(orders.timings.stall_after_s) : meter.jobs.values();
      const { bull } = meter.spec;
      return bull ? [...jobs].map((job) => bull.prefix + job.id) : [];
    });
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
    await within(1, Promise.resolve(signOff())).catch(() => {});
    exit?.(this.#exitCode);
  }
}
