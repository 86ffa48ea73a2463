// The facts about one fetch loop.
import { rounded } from "../clock.js";
import { clean } from "../text.js";

const PAUSE_S = 1;
const OVERDUE_JOBS_SHOWN = 10;

/** @typedef {{ id: string, name: string, startedS: number, timeoutS: number | null, lostS: number }} Job */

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
    this.jobs = new Map(
      running.map(({ job, id, name, timeoutS = this.spec.timeoutS }) => [
        job,
        this.jobs.get(job) ?? { id, name, timeoutS, startedS: nowS, lostS: 0 },
      ]),
    );
  }

  /** @param {number} graceS */
  starting(graceS) {
    return !this.heard && this.#clock() - this.#addedAtS < graceS;
  }

  /**
   * The loop's own word, that it does not fetch on purpose.
   * @param {string} reason
   */
  pause(reason) {
    this.begun ||= reason !== "starting";
    this.#pausedReason = reason;
    this.#saidAtS = this.#clock();
    this.excuse(reason);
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
    return [...this.jobs.values()].filter((job) => nowS - job.startedS <= (job.timeoutS ?? -Infinity) + marginS);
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
        timeout_s: job.timeoutS,
      })),
      jobs_taken: this.#jobsTaken,
      last_job_taken_at: last && new Date(last.unixMs).toISOString(),
      last_job_taken_age_s: last && rounded(nowS - last.atS),
      fetch_silence_s: fetchEveryS === null ? null : rounded(silenceS),
      fetch_every_s: fetchEveryS,
      needs,
    };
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

/**
 * The oldest first.
 * @param {Iterable<Meter>} meters
 * @param {number} most
 * @returns {import("../../stalldog.js").HeldJobs}
 */
export function heldJobs(meters, most) {
  const jobs = [...meters].flatMap(({ spec, jobs }) => [...jobs.values()].map((job) => ({ spec, job })));
  const short = (/** @type {string} */ text) => clean(text, 100);
  const listed = jobs
    .sort((one, other) => one.job.startedS - other.job.startedS)
    .slice(0, most)
    .map(({ spec, job }) => ({ queue: short(spec.queue), id: short(job.id), name: short(job.name) }));
  return { listed, unlisted: jobs.length - listed.length };
}
