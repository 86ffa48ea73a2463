// Puts one process's facts together, and judges them.
import { SharedJobsReader } from "../shared-jobs.js";
import { TICK_MS, awakeS, realS, rounded } from "../clock.js";
import { log } from "../log.js";
import { confirms, excessSilenceS, localFault } from "../local-fault.js";
import { writeLine } from "../stderr.js";
import { Departure } from "./departure.js";
import { Heartbeat } from "./heartbeat.js";
import { Meter, heldJobs } from "./meter.js";
import { OrdersByUrl } from "./orders/by-url.js";
import { StandingOrders } from "./orders/standing.js";
import { Ports } from "./ports.js";
import { Problems } from "./problems.js";
import { Reading } from "./reading.js";
import { Redis } from "./redis.js";
import { Upkeep } from "./upkeep.js";

/** @import { Dependency, Health } from "../../stalldog.js" */
/** @import { MonitorData, ToApp, ToMonitor } from "../messages.js" */

const SUSPENDED_AFTER_S = 3;
const RECONNECT_S = 3;
const JOBS_SHOWN = 100;
const NO_REDIS =
  "there is no usable REDIS_URL or redisUrl, so a parked BullMQ worker is not found and no job is rescued";

export class Monitor {
  /** @type {Map<number, Meter>} */
  meters = new Map();
  /** @type {import("../messages.js").Sandbox[]} */
  sandboxes = [];
  problems = new Problems();
  #sharedJobs = new SharedJobsReader();
  #ports = new Ports();
  #started = false;
  #pulseAtS = awakeS();
  #tickedAtS = realS();
  #failedChecks = 0;
  #failingSinceS = 0;
  #readings;
  #upkeep;
  #ordersByUrl;
  #loggedMode;

  /**
   * @param {MonitorData} data
   * @param {(message: ToApp) => void} tell
   */
  constructor(data, tell) {
    const { settings, bootId, dependencies } = data;
    const names = [...(settings.redis ? ["redis"] : []), ...dependencies];
    this.data = data;
    this.tell = tell;
    this.#readings = new Map(names.map((name) => [name, new Reading(name, this.problems)]));
    const redis = settings.redis && new Redis(settings.redis);
    this.heartbeat = redis && new Heartbeat(redis, settings, bootId, this.#sharedJobs);
    this.#upkeep = redis && this.heartbeat && new Upkeep(this, redis, this.heartbeat);
    this.orders = new StandingOrders(settings);
    this.#ordersByUrl = new OrdersByUrl(data, this.orders, this.problems);
    this.#loggedMode = this.orders.mode;
    this.departure = new Departure(this);
  }

  start() {
    setInterval(() => this.#tick(), TICK_MS);
    void this.#ordersByUrl.askIfDue(false);
    const redis = this.#readings.get("redis");
    if (redis) void this.#upkeep?.run(redis);
  }

  /** @param {ToMonitor} message */
  receive(message) {
    const meter = "consumer" in message ? this.meters.get(message.consumer) : undefined;
    this.#pulseAtS = awakeS();
    switch (message.type) {
      case "pulse":
        return (this.sandboxes = message.sandboxes);
      case "checked":
        return this.#readings.get(message.name)?.record(message);
      case "added":
        return this.#add(message);
      case "removed":
        return this.meters.delete(message.consumer);
      case "changed":
        if (meter) meter.running = message.running;
        return meter?.resize(message.concurrency);
      case "paused":
        return meter?.pause(message.reason);
      case "problem":
        return this.problems.note(message.task, message.error);
      case "log":
        return writeLine(message.line);
      case "beat":
        return this.#beat();
      case "slot":
        return this.#sharedJobs.add(message.memory);
      case "health":
        return this.tell({ type: "health", health: this.health() });
      case "draining":
        return this.departure.follow();
      case "hurry":
        return (this.departure.awaited = true);
      case "exiting":
        this.sandboxes = message.sandboxes;
        this.mirror();
        return this.departure.appIsExiting(message.code);
    }
  }

  /** How long the app's event loop has gone without a turn. */
  get blockedS() {
    return Math.max(0, awakeS() - this.#pulseAtS - TICK_MS / 1000);
  }

  /** Blocked for good, as far as anyone can tell. A job's own timeout buys it more time. */
  get wedged() {
    return this.blockedS > this.orders.timings.frozen_after_s && !this.#mayBlock;
  }

  get #mayBlock() {
    const { start_grace_s } = this.orders.timings;
    return this.#hasTimeLeft || [...this.meters.values()].some((meter) => meter.starting(start_grace_s));
  }

  get #hasTimeLeft() {
    const { stall_after_s } = this.orders.timings;
    return [...this.meters.values()].some((meter) => meter.hasTimeLeft(stall_after_s));
  }

  /** What `assess` finds, with the facts that no check of our own needs. */
  health() {
    const { health } = this.assess();
    health.local.jobs = heldJobs(this.meters.values(), JOBS_SHOWN);
    health.local.problems = this.problems.read();
    health.local.ports = this.#mayWaitForLock(health) ? this.#ports.latest : [];
    return health;
  }

  /** @param {Health} health */
  #mayWaitForLock({ local }) {
    const { start_grace_s, stall_after_s } = this.orders.timings;
    const slowStart = !this.#started && process.uptime() > start_grace_s / 2;
    return slowStart || !local.ok || local.consumers.some((it) => excessSilenceS(it) > stall_after_s / 2);
  }

  assess() {
    this.mirror();
    const { settings, bootId } = this.data;
    const { stall_after_s, settle_s, start_grace_s } = this.orders.timings;
    const { wedged, departure } = this;
    // Past the grace a loop that has never fetched is parked, which a self-exit can cure.
    const late = process.uptime() >= start_grace_s;
    this.#started ||= [...this.meters.values()].some((meter) => late || meter.begun);
    // A blocked loop cannot end the jobs beside the one that blocks it, so they are not to blame.
    const excused = this.blockedS > stall_after_s / 2 && this.#hasTimeLeft;
    const phase = departure.begun ? "draining" : this.#started ? "running" : "starting";
    const waitLists = this.#upkeep?.waitLists ?? [];
    const unprobed = this.#readings.get("redis")?.cannotTry ?? true;
    const consumers = [...this.meters.values()].map((meter) => {
      const { queue, bull } = meter.spec;
      const queuePaused = Boolean(bull) && waitLists.some((it) => it.queue === queue && it.paused);
      const consumer = meter.read(stall_after_s, { queuePaused, wedged, excused });
      // With no probe of Redis, its outage would pass for a parked worker.
      return bull && unprobed ? { ...consumer, fetch_silence_s: null, fetch_every_s: null } : consumer;
    });

    /** @type {Record<string, Dependency>} */
    const dependencies = {};
    /** @type {Record<string, number>} */
    const calmS = {};
    for (const [name, reading] of this.#readings) {
      // The app's checks have stopped too, and a stale "down" would excuse it for ever.
      const dependency = wedged && name !== "redis" ? null : reading.read();
      if (dependency) dependencies[name] = dependency;
      if (dependency?.last_down_age_s != null) calmS[name] = dependency.last_down_age_s - settle_s;
    }
    if (dependencies.redis) dependencies.redis.foreign = this.orders.redisIsForeign;

    const fault = localFault(phase === "running" ? consumers : [], stall_after_s, calmS);
    if (fault && wedged) fault.text = `its event loop has been blocked for ${rounded(this.blockedS)}s`;
    const shown = fault ?? departure.fault;
    /** @type {Health} */
    const health = {
      contract: 1,
      status: shown ? "unhealthy" : "healthy",
      replica: {
        id: settings.replicaId,
        service: settings.service,
        boot_id: bootId,
        uptime_s: rounded(process.uptime()),
        phase,
        mode: this.orders.mode,
        drain_left_s: departure.leftS,
        orders_via: this.orders.via,
      },
      local: {
        ok: !shown,
        reason: shown?.reason ?? null,
        consumers,
        event_loop_blocked_s: rounded(this.blockedS),
      },
      shared: {
        ok: [...this.#readings].every(([name, it]) => it.misconfigured || dependencies[name]?.ok),
        dependencies,
        wait_lists: waitLists,
      },
    };
    return { health, fault };
  }

  mirror() {
    const allowed = this.#mayBlock;
    const running = this.#sharedJobs.read().filter((note) => "consumer" in note);
    for (const [number, meter] of this.meters) {
      meter.mirror(running.filter((note) => note.consumer === number));
    }
    // The end of a job shows here before the loop's next pulse comes. The block that it was allowed is over.
    if (allowed && !this.#mayBlock) this.#pulseAtS = awakeS();
  }

  /** @param {ToMonitor & { type: "added" }} message */
  #add({ consumer: number, spec, counts }) {
    this.meters.set(number, new Meter(spec, counts, awakeS));
    if (spec.bull && this.heartbeat) {
      const { prefix, lockMs, mostInterruptions } = spec.bull;
      const most = this.heartbeat.mostInterruptions;
      this.heartbeat.queues.set(prefix, spec.queue);
      this.heartbeat.lockMs = Math.max(this.heartbeat.lockMs, lockMs);
      most[prefix] = Math.min(most[prefix] ?? Infinity, mostInterruptions);
    } else if (spec.bull) {
      this.problems.note("the probe of redis", NO_REDIS);
    }
  }

  async #beat() {
    await this.#upkeep?.beatSoon();
    this.tell({ type: "beaten", stallAfterS: this.orders.timings.stall_after_s });
  }

  #tick() {
    const { orders } = this;
    const suspended = realS() - this.#tickedAtS > SUSPENDED_AFTER_S;
    this.#tickedAtS = realS();
    // BullMQ takes a late reply for a dead connection, and needs a moment to make another.
    if (suspended) for (const meter of this.meters.values()) meter.excuse("just_thawed", RECONNECT_S);
    if (this.blockedS > orders.timings.stall_after_s / 2) {
      // A long computation silences every loop. It is judged as one thing, by `wedged`.
      for (const meter of this.meters.values()) meter.excuse("event_loop_blocked");
    }
    const lostS = Math.min(this.blockedS, TICK_MS / 1000);
    const holders = [...this.meters.values()].flatMap((it) => it.withTimeLeft(orders.timings.stall_after_s));
    for (const meter of this.meters.values()) {
      // Under a run of short blocks a fetch or a reconnection gets one step further with each.
      meter.discount(lostS);
      meter.credit(lostS, holders);
      if (meter.starting(orders.timings.start_grace_s)) meter.excuse("starting");
      // Redis refuses us, and has never answered BullMQ either. A restart would change nothing.
      else if (!meter.heard && meter.spec.bull && this.#readings.get("redis")?.misconfigured) {
        meter.pause("queue_error");
      }
    }
    const { health, fault } = this.assess();
    if (this.#mayWaitForLock(health)) void this.#ports.refresh(this.sandboxes);
    void this.#ordersByUrl.askIfDue(fault !== null);
    if (orders.mode !== this.#loggedMode) log(`mode is now ${(this.#loggedMode = orders.mode)}`);
    if (!fault) return void (this.#failedChecks = 0);
    if (this.#failedChecks++ === 0) {
      this.#failingSinceS = awakeS();
      log(`unhealthy (${fault.reason}): ${fault.text}`);
    }
    const confirmed = confirms(orders.timings, this.#failedChecks, awakeS() - this.#failingSinceS);
    const { grant } = orders;
    // If the app serves the document, then with its event loop wedged no watchdog can see the fault.
    const unseen = this.wedged && this.data.settings.port === null;
    if (confirmed && orders.mayExit && (grant || orders.alone || unseen)) {
      const authority = grant ? "on the watchdog's grant" : "with no watchdog to ask";
      log(`exiting ${authority} (${fault.reason}): ${fault.text}`);
      this.departure.selfExit(fault, grant?.stop_grace_s);
    }
  }
}
