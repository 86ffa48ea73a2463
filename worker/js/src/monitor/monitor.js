// Puts one process's facts together, and judges them.
import { BoardReader } from "../board.js";
import { TICK_MS, awakeS, realS, rounded } from "../clock.js";
import { describe, log } from "../log.js";
import { confirms, localFault } from "../rule.js";
import { Departure } from "./departure.js";
import { BEAT_MS, Heartbeat } from "./heartbeat.js";
import { Meter } from "./meter.js";
import { Orders } from "./orders.js";
import { Reading } from "./reading.js";
import { Redis } from "./redis.js";

/** @import { Dependency, Health } from "../../stalldog.js" */
/** @import { MonitorData, ToApp, ToMonitor } from "../messages.js" */

const SUSPENDED_AFTER_S = 3;
const RECONNECT_S = 3;

export class Monitor {
  /** @type {Map<number, Meter>} */
  meters = new Map();
  /** @type {import("../messages.js").Sandbox[]} */
  sandboxes = [];
  #board = new BoardReader();
  #started = false;
  #pulseAtS = awakeS();
  #tickedAtS = realS();
  #failedChecks = 0;
  #failingSinceS = 0;
  /** @type {number[]} */
  #unannounced = [];
  #beatNow = () => {};
  #readings;
  #redis;

  /**
   * @param {MonitorData} data
   * @param {(message: ToApp) => void} tell
   */
  constructor(data, tell) {
    const { settings, bootId, dependencies } = data;
    const names = [...(settings.redis ? ["redis"] : []), ...dependencies];
    this.data = data;
    this.tell = tell;
    this.#readings = new Map(names.map((name) => [name, new Reading(name)]));
    this.#redis = settings.redis && new Redis(settings.redis);
    this.heartbeat = this.#redis && new Heartbeat(this.#redis, settings, bootId, this.#board);
    this.orders = new Orders(settings, bootId);
    this.departure = new Departure(this);
  }

  start() {
    setInterval(() => this.#tick(), TICK_MS);
    void this.#talkToRedis();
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
      case "slot":
        return this.#board.add(message.memory);
      case "health":
        return this.tell({ type: "health", health: this.assess().health });
      case "draining":
        return this.departure.follow();
      case "exiting":
        this.sandboxes = message.sandboxes;
        this.#mirror();
        return this.departure.appIsExiting();
    }
  }

  /** How long the app's event loop has gone without a turn. */
  get blockedS() {
    return Math.max(0, awakeS() - this.#pulseAtS - TICK_MS / 1000);
  }

  /** Blocked for good, as far as anyone can tell. A job's own timeout buys it more time. */
  get wedged() {
    const { frozen_after_s, stall_after_s } = this.orders.timings;
    if (this.blockedS <= frozen_after_s) return false;
    return ![...this.meters.values()].some((meter) => meter.hasTimeLeft(stall_after_s));
  }

  assess() {
    this.#mirror();
    const { settings, bootId } = this.data;
    const { stall_after_s, settle_s } = this.orders.timings;
    const { wedged, departure } = this;
    const phase = departure.begun ? "draining" : this.#started ? "running" : "starting";
    const waitLists = this.heartbeat?.waitLists ?? [];
    const consumers = [...this.meters.values()].map((meter) => {
      const { queue, bull } = meter.spec;
      const queuePaused = Boolean(bull) && waitLists.some((it) => it.queue === queue && it.paused);
      return meter.read(stall_after_s, { queuePaused, wedged });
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

    const fault = localFault(phase === "running" ? consumers : [], stall_after_s, calmS);
    if (fault && wedged) fault.text = `its event loop has been blocked for ${rounded(this.blockedS)}s`;
    /** @type {Health} */
    const health = {
      contract: 1,
      status: fault ? "unhealthy" : "healthy",
      replica: {
        id: settings.replicaId,
        service: settings.service,
        boot_id: bootId,
        uptime_s: rounded(process.uptime()),
        phase,
        mode: this.orders.mode,
        drain_left_s: departure.leftS,
      },
      local: {
        ok: !fault,
        reason: fault?.reason ?? null,
        consumers,
        event_loop_blocked_s: rounded(this.blockedS),
      },
      shared: {
        ok: [...this.#readings.keys()].every((name) => dependencies[name]?.ok),
        dependencies,
        wait_lists: waitLists,
      },
    };
    return { health, fault };
  }

  #mirror() {
    const running = this.#board.read().filter((note) => "consumer" in note);
    for (const [number, meter] of this.meters) {
      meter.mirror(running.filter((note) => note.consumer === number));
    }
  }

  /** @param {ToMonitor & { type: "added" }} message */
  #add({ consumer: number, spec, counts }) {
    this.#started = true;
    this.meters.set(number, new Meter(spec, counts, awakeS));
    if (spec.bull && this.heartbeat) {
      this.heartbeat.queues.set(spec.bull.prefix, spec.queue);
      this.heartbeat.lockMs = Math.max(this.heartbeat.lockMs, spec.bull.lockMs);
      this.#unannounced.push(number);
      this.#beatNow();
    }
  }

  async #talkToRedis() {
    const { heartbeat, orders } = this;
    while (this.#redis && heartbeat && !heartbeat.signedOff) {
      const [startedS, announced] = [realS(), this.#unannounced.splice(0)];
      let error = null;
      try {
        await orders.refresh(this.#redis);
        heartbeat.leaseS =
          this.data.settings.leaseS ?? Math.min(10, Math.max(3, orders.timings.frozen_after_s / 2));
        await heartbeat.runOnce((job) => this.tell({ type: "lost", job }));
      } catch (problem) {
        error = describe(problem);
        orders.lostContact();
        heartbeat.waitLists = [];
      }
      this.#readings.get("redis")?.record({ error, latencyMs: (realS() - startedS) * 1000 });
      for (const consumer of announced) this.tell({ type: "announced", consumer });
      if (this.#unannounced.length) continue;
      await new Promise((resolve) => setTimeout((this.#beatNow = () => resolve(null)), BEAT_MS));
    }
  }

  #tick() {
    const { orders } = this;
    const suspended = realS() - this.#tickedAtS > SUSPENDED_AFTER_S;
    this.#tickedAtS = realS();
    // BullMQ takes a late reply for a dead connection, and needs a moment to make another.
    if (suspended) for (const meter of this.meters.values()) meter.pause("just_thawed", RECONNECT_S);
    if (this.blockedS > orders.timings.stall_after_s / 2) {
      // A long computation silences every loop. It is judged as one thing, by `wedged`.
      for (const meter of this.meters.values()) meter.pause("event_loop_blocked");
    }
    const { fault } = this.assess();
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
      this.departure.selfExit(grant?.stop_grace_s);
    }
  }
}
