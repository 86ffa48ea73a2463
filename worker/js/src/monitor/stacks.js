// What `/stacks` answers: where the replica's code stands. It has no value of any variable.
import { inTime } from "../clock.js";
import { Frames } from "../frames.js";
import { childrenOf, isSandbox, stateOf } from "../proc.js";
import { clean } from "../text.js";
import { runningStack } from "./running-stack.js";
import { awaited, handlesOf, inWords } from "./waits.js";

/** @import { Stack } from "../../stalldog.js" */
/** @import { StepKind, Whereabouts } from "../messages.js" */
/** @import { AppThread } from "./app-thread.js" */
/** @import { Meter } from "./meter.js" */
/** @import { Monitor } from "./monitor.js" */
/** @typedef {{ stack: Stack, ageS: number }} Found */

const [MOST_STACKS, MOST_FRAMES, MOST_JOBS, MOST_CHILDREN] = [40, 40, 20, 8];
const MOST_BYTES = 190 * 1024;
/** For the app's thread to answer, and then for what is read from outside. */
const STAGE_S = 0.5;
/** With two stages, this is within the time for which the watchdog waits. */
const LOCATING_S = 1;

/** @type {Record<StepKind, string>} */
const STEP_WAITS_ON = {
  scheduling: "Redis, to schedule the next run of a job that it has taken",
  child_starting: "a sandboxed child that has not come up",
  child_stopped: "a sandboxed child that is stopped by a signal",
  child_dead: "a sandboxed child that has died",
  storing: "the storing of a job's outcome",
  polling: "a reply from Redis about delayed jobs",
  closing: "a close() that does not end",
};

/** @param {number[]} pids */
const notSandboxes = (pids) => pids.filter((pid) => !isSandbox(pid));

export class Stacks {
  /** @type {Promise<import("../../stalldog.js").Stacks> | null} */
  #reading = null;
  #monitor;
  #frames;

  /** @param {Monitor} monitor */
  constructor(monitor) {
    this.#monitor = monitor;
    this.#frames = new Frames(monitor.data.entry);
  }

  read() {
    return (this.#reading ??= this.#readOnce().finally(() => (this.#reading = null)));
  }

  async #readOnce() {
    const { threads, data, closed } = this.#monitor;
    const judged = threads.filter((thread) => thread.meters.size || !data.settings.attached);
    const found = (await Promise.all(judged.map((thread) => this.#ofThread(thread)))).flat();
    found.push(...closed.forErrors.map((meter) => this.#closed(meter)));
    const rank = (/** @type {Found} */ { stack }) => Number(stack.role !== "job");
    found.sort((one, other) => rank(one) - rank(other) || other.ageS - one.ageS);
    const stacks = merged(found.map(({ stack }) => stack));
    // However many jobs stand apart, the loop that is the latest has its place.
    const firstLoop = stacks.findIndex(({ role }) => role === "loop");
    if (firstLoop >= MOST_STACKS) stacks.splice(MOST_STACKS - 1, firstLoop - MOST_STACKS + 1);
    stacks.splice(MOST_STACKS);
    while (Buffer.byteLength(JSON.stringify(stacks)) > MOST_BYTES) stacks.pop();
    return { boot_id: data.bootId, stacks };
  }

  /**
   * @param {AppThread} thread
   * @returns {Promise<Found[]>}
   */
  async #ofThread(thread) {
    /** @type {(limitS: number, withHandlers: boolean) => Promise<Whereabouts | null>} */
    const ask = (limitS, withHandlers) => inTime(limitS, thread.askWhereabouts(withHandlers)).catch(() => null);
    let said = thread.blockedS > STAGE_S ? null : await ask(STAGE_S, false);
    // Asked apart, or in a large app the search itself would pass for a blocked loop.
    if (said?.jobs.some((job) => !job.sandbox)) said = (await ask(LOCATING_S, true)) ?? said;
    this.#monitor.mirror();
    if (!said) return this.#blocked(thread);
    const loops = [...thread.meters].map(([number, meter]) => this.#loop(meter, number, said));
    return [...(await this.#jobs(thread, said)), ...loops];
  }

  /**
   * Any of its jobs may be the one that blocks it, and all of them wait for that.
   * @param {AppThread} thread
   * @returns {Promise<Found[]>}
   */
  async #blocked(thread) {
    const meters = [...thread.meters.values()];
    const running = (await runningStack(thread.threadId, this.#frames, STAGE_S)).slice(0, MOST_FRAMES);
    const busy = meters.find((meter) => meter.jobs.size) ?? meters[0];
    const frames = running.length || !busy ? running : this.#site(busy);
    const title = running.length ? "the blocked event loop" : "the blocked event loop, by where its worker is made";
    const waits_on = running.length ? null : this.blockedOn(thread);
    const jobs = meters.flatMap((meter) => [...meter.jobs.values()].map((job) => ofJob(meter, job, title, frames, waits_on)));
    return [...jobs, { stack: { title, frames, role: "loop", queue: null, jobs: [], waits_on, count: 1 }, ageS: Infinity }];
  }

  /**
   * For a blocked thread whose stack cannot be read.
   * @param {AppThread} thread
   */
  blockedOn(thread) {
    if (stateOf(thread.task ?? `self/task/${process.pid}`) === "R") return "a computation";
    const children = inWords(notSandboxes(childrenOf(process.pid))).slice(0, 3);
    return `a synchronous call${children.length ? `, perhaps for ${children.join(" or ")}` : ""}`;
  }

  /**
   * @param {AppThread} thread
   * @param {Whereabouts} said
   * @returns {Promise<Found[]>}
   */
  async #jobs(thread, said) {
    const places = new Map(said.jobs.map((it) => [it.job, it]));
    const jobs = [...thread.meters.values()].flatMap((meter) => [...meter.jobs].map(([number, job]) => ({ ...places.get(number), meter, job })));
    if (!jobs.length) return [];
    const ports = this.#ourPorts();
    const from = (/** @type {number} */ pid) => inTime(STAGE_S, handlesOf(pid)).catch(() => null);
    const here = said.handles ?? from(process.pid).then((it) => it && { ...it, children: notSandboxes(it.children) });
    const inProcess = Promise.resolve(here).then((handles) => awaited(handles, ports));
    let children = 0;
    jobs.sort((one, other) => one.job.startedS - other.job.startedS);
    return Promise.all(
      jobs.map(async ({ meter, job, handler, sandbox }) => {
        if (!sandbox) {
          const title = `a job that awaits, by where its ${handler ? "handler is defined" : "worker is made"}`;
          return ofJob(meter, job, title, handler ? [handler] : this.#site(meter), await inProcess);
        }
        const { file, pid, threadId } = sandbox;
        const asFile = (/** @type {string | null} */ waitsOn) =>
          ofJob(meter, job, "a sandboxed job, by its file", [this.#frames.at(file, 1)], waitsOn);
        if (job.step) return asFile(STEP_WAITS_ON[job.step.kind]);
        if (++children > MOST_CHILDREN) return asFile(null);
        if (threadId) {
          const frames = (await runningStack(threadId, this.#frames, STAGE_S)).slice(0, MOST_FRAMES);
          return frames.length ? ofJob(meter, job, "a sandboxed job's thread", frames, null) : asFile(null);
        }
        const state = { T: STEP_WAITS_ON.child_stopped, R: "a computation" }[stateOf(pid)];
        return asFile(state ?? awaited(pid ? await from(pid) : null, ports));
      }),
    );
  }

  /**
   * @param {Meter} meter
   * @param {number} number
   * @param {Whereabouts} said
   * @returns {Found}
   */
  #loop(meter, number, said) {
    const { waitsOn = null, site = null } = said.loops.find((it) => it.consumer === number) ?? {};
    const [step, queue] = [meter.latestStep, clean(meter.spec.queue, 100)];
    const sandbox = step && said.jobs.find((it) => it.job === step.job)?.sandbox;
    const frames = site ? this.#frames.parse(site).slice(0, MOST_FRAMES) : this.#site(meter);
    if (sandbox) frames.unshift(this.#frames.at(sandbox.file, 1));
    const title = `the loop of ${queue}, by ${site ? "its last call of the agent" : "where it is made"}`;
    const waits_on = step ? STEP_WAITS_ON[step.kind] : waitsOn && clean(waitsOn);
    const stack = { title, frames: frames.slice(0, MOST_FRAMES), queue, jobs: [], waits_on, count: 1 };
    return { stack: { ...stack, role: "loop" }, ageS: meter.lateS };
  }

  /**
   * @param {Meter} meter
   * @returns {Found}
   */
  #closed(meter) {
    const queue = clean(meter.spec.queue, 100);
    const title = `the loop of ${queue}, by where it was made`;
    const waits_on = "a new worker, since a handler of its errors has closed it";
    return { stack: { title, frames: this.#site(meter), role: "loop", queue, jobs: [], waits_on, count: 1 }, ageS: Infinity };
  }

  /** @param {Meter} meter */
  #site(meter) {
    return this.#frames.parse(meter.spec.site).slice(0, MOST_FRAMES);
  }

  #ourPorts() {
    const { meters, data } = this.#monitor;
    const servers = [data.settings.redis, ...meters.map((meter) => meter.spec.bull?.server)];
    const known = servers.flatMap((it) => (it && typeof it === "object" ? [it, ...(Object(it).sentinel?.servers ?? [])] : []));
    return new Set([data.settings.watchdog?.port, ...known.map((it) => it.address.port)]);
  }
}

/**
 * @param {Meter} meter
 * @param {import("./meter.js").Job} job
 * @param {string} title
 * @param {Stack["frames"]} frames
 * @param {string | null} waitsOn
 * @returns {Found}
 */
function ofJob(meter, job, title, frames, waitsOn) {
  const [queue, id, name] = [meter.spec.queue, job.id, job.name].map((it) => clean(it, 100));
  const jobs = [{ queue, id, name }];
  const waits_on = waitsOn && clean(waitsOn, 300);
  return { stack: { title, frames, role: "job", queue: null, jobs, waits_on, count: 1 }, ageS: -job.startedS };
}

/**
 * Those that stand alike become one, in the place of the first.
 * @param {Stack[]} stacks
 */
function merged(stacks) {
  /** @type {Map<string, Stack>} */
  const alike = new Map();
  for (const stack of stacks) {
    const key = JSON.stringify({ ...stack, jobs: null });
    const first = alike.get(key);
    if (!first) alike.set(key, stack);
    else if (first.count++ < MOST_JOBS) first.jobs.push(...stack.jobs);
  }
  return [...alike.values()];
}
