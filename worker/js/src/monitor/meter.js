// The facts about one fetch loop.
import { rounded } from "../clock.js";
import { jobTimeoutS } from "../local-fault.js";
import { clean } from "../text.js";

const PAUSE_S = 1;
const OVERDUE_JOBS_SHOWN = 10;

/** The others come after a handler, or have none. */
const BEFORE_A_HANDLER = ["scheduling", "child_starting", "child_stopped"];
/** A close may itself wait 30 s for a sandbox to end. */
const GIVEN_THE_GRACE = ["child_starting", "closing"];

/** @import { SlowStep } from "../messages.js" */
/** @typedef {SlowStep & { lateS: number }} Step */
/**
 * @typedef {object} Job
 * @property {string} id
 * @property {string} name
 * @property {number} startedS
 * @property {number | null} ownS The limit that the app has stated.
 * @property {number | null} timeoutS The limit in force.
 * @property {number} lostS
 * @property {Step | undefined} step It has a slot, but its sandbox does not run it.
 */

/** @param {Step | undefined} step */
const isUnstarted = (step) => step !== undefined && BEFORE_A_HANDLER.includes(step.kind);

export class Meter {
  running = true;
  /** @type {import("./broker.js").Broker | null} The Redis that holds its queue, if that is probed. */
  broker = null;
  /** The queue has replied at least once. */
  heard = false;
  /** Or it has said why it does not fetch. */
  begun = false;
  #addedAtS;
  /** @type {Map<number, Job>} */
  jobs = new Map();
  /** @type {Map<string, number>} The watchdog's `job_timeout`. */
  jobTimeouts = new Map();
  /** @type {number | null} The limit of a job for which nobody has stated one. */
  untimedS = null;
  /** @type {import("../messages.js").OutcomesReport} Its times are by the clock of the app's thread. */
  outcomes = { atS: 0, failedInARow: 0, failingSinceS: 0, tasks: [] };
  #outcomesAtS = 0;
  /** @type {Step[]} The latest first. */
  #steps = [];
  #replies = 0;
  #polls = 0;
  #jobsTaken = 0;
  /** @type {{ atS: number, unixMs: number } | null} */
  #lastTaken = null;
  #pausedUntilS = -Infinity;
  #pausedReason = "";
  #saidAtS = -Infinity;
  #quietSinceS;
  /** The same for the library's second connection. */
  #unpolledSinceS;
  #concurrency;
  #counts;
  #clock;

  /**
   * @param {import("../messages.js").ConsumerSpec} spec
   * @param {import("../messages.js").Counts} counts
   * @param {() => number} clock
   */
  constructor(spec, counts, clock) {
    this.spec = spec;
    this.#counts = counts;
    this.#concurrency = spec.concurrency;
    this.#clock = clock;
    this.#quietSinceS = this.#unpolledSinceS = this.#addedAtS = clock();
  }

  /** @param {number} slots */
  resize(slots) {
    this.#restartClockIfFull();
    this.#concurrency = slots;
  }

  /**
   * Catch up with the app's thread. What has changed since the last call counts as happening now.
   * @param {import("../messages.js").Running[]} running
   */
  mirror(running) {
    const nowS = this.#clock();
    const [replies, taken] = [this.#counts.replies[0], this.#counts.jobs[0]];
    const newJobs = (taken - this.#jobsTaken) >>> 0;
    if (newJobs) this.#lastTaken = { atS: nowS, unixMs: Date.now() };
    if (newJobs || replies !== this.#replies) {
      this.#quietSinceS = nowS;
      this.heard = this.begun = true;
    }
    if (this.spec.pollEveryS && this.#polls !== this.#counts.polls[0]) {
      [this.#polls, this.#unpolledSinceS] = [this.#counts.polls[0], nowS];
    }
    this.#replies = replies;
    this.#jobsTaken += newJobs;
    this.#restartClockIfFull();
    const steps = new Map(this.#steps.map((step) => [step.job, step]));
    this.jobs = new Map(
      running.map(({ job: number, id, name, timeoutS: ownS = this.spec.timeoutS }) => {
        const job = this.jobs.get(number) ?? { id, name, ownS, timeoutS: null, startedS: nowS, lostS: 0, step: undefined };
        job.timeoutS = ownS ?? jobTimeoutS(this.jobTimeouts, this.spec.queue, name) ?? this.untimedS;
        job.step = steps.get(number);
        if (isUnstarted(job.step)) job.startedS = nowS;
        return [number, job];
      }),
    );
  }

  /**
   * @param {import("../messages.js").Progress} progress
   * @param {number} startGraceS
   */
  follow({ steps, outcomes }, startGraceS) {
    const slackOf = (/** @type {SlowStep} */ step) => (GIVEN_THE_GRACE.includes(step.kind) ? startGraceS : step.slackS);
    this.#steps = steps.map((step) => ({ ...step, lateS: Math.max(0, step.ageS - slackOf(step)) }));
    this.#steps.sort((one, other) => other.lateS - one.lateS);
    if (outcomes) [this.outcomes, this.#outcomesAtS] = [outcomes, this.#clock()];
  }

  /** @param {number} atS A moment in `outcomes`. */
  ageOf(atS) {
    return rounded(this.outcomes.atS - atS + this.#clock() - this.#outcomesAtS);
  }

  /** The one that is late by the most, if any is. */
  get latestStep() {
    return this.#steps.find((step) => step.lateS > 0);
  }

  /** How near it is to a fault, for putting loops in order. */
  get lateS() {
    const { fetch_silence_s, fetch_every_s, running } = this.read(0, { queuePaused: false, wedged: false, excused: false });
    return running ? Math.max((fetch_silence_s ?? 0) - (fetch_every_s ?? 0), this.latestStep?.lateS ?? -Infinity) : Infinity;
  }

  /** The jobs that it has fetched, and that have no slot yet. */
  get fetchedAhead() {
    return this.#steps.filter((step) => isUnstarted(step) && step.job === undefined);
  }

  /** Those that no sandbox has let down, and so may yet finish. */
  get hopeful() {
    return [...this.jobs.values()].filter((job) => !job.step?.lateS);
  }

  /** @param {number} graceS */
  starting(graceS) {
    return !this.heard && this.#clock() - this.#addedAtS < graceS;
  }

  /**
   * The loop's own word, that it does not fetch on purpose.
   * @param {string} reason
   */
  pause(reason, forS = PAUSE_S) {
    this.begun ||= reason !== "starting";
    this.#pausedReason = reason;
    this.#saidAtS = this.#clock();
    this.excuse(reason, forS);
  }

  /**
   * The monitor's word, which gives way to the loop's.
   * @param {string} reason
   */
  excuse(reason, forS = PAUSE_S) {
    if (this.#clock() - this.#saidAtS > PAUSE_S) this.#pausedReason = reason;
    this.#pausedUntilS = Math.max(this.#pausedUntilS, this.#clock() + forS);
  }

  /**
   * Time that is not to count as silence. Unlike an excuse, it leaves what has built up.
   * @param {number} seconds
   */
  discount(seconds) {
    const nowS = this.#clock();
    if (nowS < this.#pausedUntilS) return;
    const later = (/** @type {number} */ sinceS) => Math.min(nowS, Math.max(sinceS, this.#pausedUntilS) + seconds);
    [this.#quietSinceS, this.#unpolledSinceS] = [later(this.#quietSinceS), later(this.#unpolledSinceS)];
  }

  /**
   * No job is late for the time that others blocked the loop, up to the longest of their timeouts: an
   * endless stream of them must not hide one that hangs.
   * @param {number} seconds
   * @param {Job[]} holders The jobs with a right to block it.
   */
  credit(seconds, holders) {
    const mostS = holders.reduce((most, job) => Math.max(most, job.timeoutS ?? 0), 0);
    for (const job of this.jobs.values()) {
      if (job.lostS >= mostS || holders.every((other) => other === job)) continue;
      job.lostS = Math.min(job.lostS + seconds, mostS);
    }
  }

  /**
   * The jobs that have run this much past their timeout, oldest first.
   * @param {number} marginS
   */
  overdue(marginS) {
    const isLate = (/** @type {Job} */ job) =>
      this.#clock() - job.startedS - job.lostS > (job.timeoutS ?? Infinity) + marginS;
    return [...this.jobs.values()].filter(isLate);
  }

  /**
   * The running jobs of which the app has said that they may still take their time.
   * @param {number} marginS
   */
  withTimeLeft(marginS) {
    const nowS = this.#clock();
    return this.hopeful.filter((job) => nowS - job.startedS <= (job.timeoutS ?? -Infinity) + marginS);
  }

  /** @param {number} marginS */
  hasTimeLeft(marginS, begunByS = Infinity) {
    return this.withTimeLeft(marginS).some(({ startedS }) => startedS <= begunByS);
  }

  /**
   * @param {number} stallAfterS
   * @param {{ queuePaused: boolean, wedged: boolean, excused: boolean }} state If the event loop is
   *   `wedged`, no loop runs and no job will end. While it is `excused`, no job is overdue.
   * @returns {import("../../stalldog.js").Consumer}
   */
  read(stallAfterS, { queuePaused, wedged, excused }) {
    const [nowS, last] = [this.#clock(), this.#lastTaken];
    const { queue, fetchEveryS, needs } = this.spec;
    const overdue = wedged ? [...this.jobs.values()] : excused ? [] : this.overdue(stallAfterS);
    const reason = nowS < this.#pausedUntilS ? this.#pausedReason : queuePaused ? "operator" : null;
    const resting = reason !== null || this.jobs.size >= this.#concurrency;
    const silenceS = resting ? 0 : this.#silenceS(nowS);
    const unstarted = this.#steps.filter(isUnstarted);
    const { failedInARow, failingSinceS } = this.outcomes;
    return {
      queue,
      running: this.running && !wedged,
      paused: reason !== null,
      paused_reason: reason,
      concurrency: this.#concurrency,
      in_flight: this.jobs.size,
      overdue: overdue.length,
      overdue_jobs: overdue.slice(0, OVERDUE_JOBS_SHOWN).map((job) => ({
        id: clean(job.id),
        name: clean(job.name),
        running_s: rounded(nowS - job.startedS),
        timeout_s: stated(job),
      })),
      jobs_taken: this.#jobsTaken,
      last_job_taken_at: last && new Date(last.unixMs).toISOString(),
      last_job_taken_age_s: last && rounded(nowS - last.atS),
      fetch_silence_s: fetchEveryS === null ? null : rounded(silenceS),
      fetch_every_s: fetchEveryS,
      needs,
      unstarted: unstarted.length,
      unstarted_s: unstarted[0]?.lateS ?? null,
      loop_silence_s: this.spec.bull ? (this.#steps.find((step) => !isUnstarted(step))?.lateS ?? 0) : null,
      failed_in_a_row: failedInARow,
      failing_s: failedInARow ? this.ageOf(failingSinceS) : null,
      no_signal: this.spec.noSignal ?? null,
      limits_every_job: this.spec.timeoutS !== null && !this.spec.jobsUnseen,
    };
  }

  /**
   * With its names as they are.
   * @returns {import("../../stalldog.js").HeldJob[]}
   */
  held() {
    const [{ queue }, nowS] = [this.spec, this.#clock()];
    const waiting = (/** @type {Job | Step} */ { id, name }) => ({ queue, id, name, started: false });
    const running = (/** @type {Job} */ job) => ({
      ...waiting(job),
      started: true,
      running_s: rounded(nowS - job.startedS),
      timeout_s: stated(job),
      own_timeout: job.ownS !== null,
    });
    const withSlots = [...this.jobs.values()].map((job) => (isUnstarted(job.step) ? waiting(job) : running(job)));
    return [...withSlots, ...this.fetchedAhead.map(waiting)];
  }

  /**
   * That of the quieter connection, less what the second is normally quieter by.
   * @param {number} nowS
   */
  #silenceS(nowS) {
    const { pollEveryS, fetchEveryS } = this.spec;
    const since = (/** @type {number} */ momentS) => nowS - Math.max(momentS, this.#pausedUntilS);
    const slackS = pollEveryS ? Math.max(0, pollEveryS - (fetchEveryS ?? 0)) : Infinity;
    return Math.max(since(this.#quietSinceS), since(this.#unpolledSinceS) - slackS);
  }

  #restartClockIfFull() {
    if (this.jobs.size >= this.#concurrency) this.#quietSinceS = this.#unpolledSinceS = this.#clock();
  }
}

/** @param {Job} job */
const stated = ({ timeoutS }) => (timeoutS === Infinity ? null : timeoutS);

/**
 * Those that run first, and the oldest first.
 * @param {Iterable<Meter>} meters
 * @param {number} most
 * @returns {import("../../stalldog.js").HeldJobs}
 */
export function heldJobs(meters, most) {
  const jobs = [...meters].flatMap((meter) => meter.held());
  const short = (/** @type {string} */ text) => clean(text, 100);
  const listed = jobs
    .sort((one, other) => (other.running_s ?? -1) - (one.running_s ?? -1))
    .slice(0, most)
    .map((job) => ({ ...job, queue: short(job.queue), id: short(job.id), name: short(job.name) }));
  return { listed, unlisted: jobs.length - listed.length };
}
