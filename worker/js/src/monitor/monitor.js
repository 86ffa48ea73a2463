// Puts one process's facts together, and judges them.
import { TICK_MS, awakeS, cached, realS, rounded, within } from "../clock.js";
import { log } from "../log.js";
import { confirms, excessSilenceS, localFault } from "../local-fault.js";
import { writeLine } from "../stderr.js";
import { clean } from "../text.js";
import { AppThread } from "./app-thread.js";
import { Broker, FIRST_BROKER, placeOf } from "./broker.js";
import { ClosedConsumers } from "./closed.js";
import { readContainer } from "./container.js";
import { Departure } from "./departure.js";
import { HealthPort } from "./health-port.js";
import { Meter, heldJobs } from "./meter.js";
import { OrdersByUrl } from "./orders/by-url.js";
import { StandingOrders } from "./orders/standing.js";
import { Ports } from "./ports.js";
import { Problems } from "./problems.js";
import { Reading } from "./reading.js";
import { serving } from "./serve.js";
import { Stacks } from "./stacks.js";
import { latestTasks } from "./tasks.js";

/** @import { Consumer, Dependency, Health } from "../../stalldog.js" */
/** @import { MonitorData, Server, ToApp, ToMonitor } from "../messages.js" */

const LATE_REPLY_S = 0.5;
const SUSPENDED_AFTER_S = 3;
const JOBS_SHOWN = 100;
const TASKS_SHOWN = 50;
const NO_SIGNAL = { fetch_silence_s: null, fetch_every_s: null, loop_silence_s: null, unstarted_s: null };

/** @param {Meter} meter */
function whyUnprobed({ broker, spec }) {
  if (!broker) return typeof spec.bull?.server === "string" ? spec.bull.server : null;
  const { name, cannotTry } = broker.reading;
  return cannotTry === null ? null : `the probe of ${name} fails: ${cannotTry}; the signal needs that to be corrected`;
}

export class Monitor {
  /** @type {AppThread[]} */
  threads = [];
  /** It has a fault, or a reply from a queue is late. */
  isInDoubt = false;
  problems = new Problems();
  closed = new ClosedConsumers();
  /** @type {Map<string, Broker>} By their place. */
  #brokers = new Map();
  #healthPort = new HealthPort();
  #container = cached(2, () => readContainer(this.data.begunAtS));
  #ports = new Ports();
  #started = false;
  #tickedAtS = realS();
  #failedChecks = 0;
  #failingSinceS = 0;
  #checks;
  #loggedMode;

  /**
   * @param {MonitorData} data
   * @param {(message: ToApp) => void} tell The main thread.
   */
  constructor(data, tell) {
    this.data = data;
    this.#checks = data.dependencies.map((name) => new Reading(name, this.problems));
    this.orders = new StandingOrders(data.settings);
    this.main = this.addThread(tell);
    this.ordersByUrl = new OrdersByUrl(data, this.orders, this.problems);
    this.#loggedMode = this.orders.mode;
    this.departure = new Departure(this);
    this.stacks = new Stacks(this);
  }

  async start() {
    const [{ settings }, port] = [this.data, this.#healthPort];
    const answer = serving(() => this.health(), () => this.stacks.read());
    this.problems.note("serving /health", await port.open(settings, answer));
    if (port.first !== null && port.first !== port.number) settings.replicaId += `:${port.number}`;
    if (settings.redis) this.#brokerAt(settings.redis);
    setInterval(() => this.#tick(), TICK_MS);
    void this.ordersByUrl.askIfDue(false);
  }

  async stop() {
    this.#healthPort.close();
    await within(1, Promise.all(this.brokers.map((broker) => broker.stop()))).catch(() => {});
  }

  get meters() {
    return this.threads.flatMap((thread) => [...thread.meters.values()]);
  }

  get brokers() {
    return [...this.#brokers.values()];
  }

  get sandboxes() {
    return this.threads.flatMap((thread) => thread.sandboxes);
  }

  /**
   * @param {(message: ToApp) => void} tell
   * @param {import("../messages.js").Caller} [caller]
   */
  addThread(tell, caller) {
    const thread = new AppThread(tell, this.orders, caller);
    this.threads.push(thread);
    if (this.departure?.begun) tell({ type: "drain" });
    return thread;
  }

  /**
   * @param {AppThread} thread
   * @param {ToMonitor} message
   */
  receive(thread, message) {
    const meter = "consumer" in message ? thread.meters.get(message.consumer) : undefined;
    thread.pulseAtS = awakeS();
    switch (message.type) {
      case "pulse":
        for (const [number, progress] of message.progress) {
          thread.meters.get(number)?.follow(progress, this.orders.timings.start_grace_s);
        }
        return (thread.sandboxes = message.sandboxes);
      case "whereabouts":
        return thread.onWhereabouts?.(message.said);
      case "goodbye":
        return this.ordersByUrl.sayGoodbye().then(() => {
          Atomics.store(message.said, 0, 1);
          Atomics.notify(message.said, 0);
        });
      case "checked":
        return this.#checks.find((check) => check.name === message.name)?.record(message);
      case "added": {
        const added = this.#meterFor(message);
        thread.meters.set(message.consumer, added);
        return this.closed.reopened(added);
      }
      case "removed":
        return this.#close(thread, message.consumer, message.forError);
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
        return this.#beat(thread);
      case "slot":
        return thread.sharedJobs.add(message.memory);
      case "health":
        return thread.tell({ type: "health", health: this.health() });
      case "draining":
        return this.departure.follow();
      case "hurry":
        return (this.departure.awaited = true);
      case "closed":
        return this.#forget(thread);
      case "exiting":
        thread.sandboxes = message.sandboxes;
        this.mirror();
        return this.departure.appIsExiting(message.code, message.orderly);
    }
  }

  /** What `assess` finds, with the facts that no check of our own needs. */
  health() {
    const { health } = this.assess();
    health.local.jobs = heldJobs(this.meters, JOBS_SHOWN);
    health.local.tasks = latestTasks(this.meters, TASKS_SHOWN);
    health.replica.neighbours = this.#healthPort.neighbours();
    health.replica.container = this.#container();
    health.local.problems = this.problems.read();
    health.local.ports = this.#mayWaitForLock(health) ? this.#ports.latest : [];
    return health;
  }

  /** @param {Health} health */
  #mayWaitForLock({ local }) {
    const { start_grace_s, stall_after_s } = this.orders.timings;
    const lateS = (/** @type {Consumer} */ it) => Math.max(excessSilenceS(it), it.loop_silence_s ?? 0, it.unstarted_s ?? 0);
    const slowStart = !this.#started && process.uptime() > start_grace_s / 2;
    return slowStart || !local.ok || local.consumers.some((it) => lateS(it) > stall_after_s / 2);
  }

  assess() {
    this.mirror();
    const { settings, bootId } = this.data;
    const { stall_after_s, settle_s, start_grace_s } = this.orders.timings;
    const { departure, brokers } = this;
    // Past the grace a loop that has never fetched is parked, which a self-exit can cure.
    const late = process.uptime() >= start_grace_s;
    this.#started ||= this.closed.meters.length > 0 || this.meters.some((meter) => late || meter.begun);
    const phase = departure.begun ? "draining" : this.#started ? "running" : "starting";
    const consumers = this.threads.flatMap(({ meters, wedged, excused }) =>
      [...meters.values()].map((meter) => this.#read(meter, { wedged, excused })),
    );
    if (!departure.begun) consumers.push(...this.closed.read((meter) => this.#read(meter), consumers.length > 0, start_grace_s));
    const readings = [...brokers.map((broker) => broker.reading), ...this.#checks];
    // The main thread of an attached app may do anything, so long as no worker runs on it.
    const judged = this.threads.filter((thread) => thread.meters.size || !settings.attached);
    const blockedS = rounded(Math.max(0, ...judged.map((thread) => thread.blockedS)));

    /** @type {Record<string, Dependency>} */
    const dependencies = {};
    /** @type {Record<string, number>} */
    const calmS = {};
    for (const reading of readings) {
      const { name } = reading;
      // The app's checks have stopped too, and a stale "down" would excuse it for ever.
      const dependency = this.main.wedged && this.#checks.includes(reading) ? null : reading.read();
      if (dependency) dependencies[name] = dependency;
      if (dependency?.last_down_age_s != null) calmS[name] = dependency.last_down_age_s - settle_s;
    }
    if (dependencies.redis) dependencies.redis.foreign = this.orders.redisIsForeign;

    const fault = localFault(phase === "running" ? consumers : [], stall_after_s, calmS);
    if (fault && judged.some((it) => it.wedged)) fault.text = `its event loop has been blocked for ${blockedS}s`;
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
        attached: settings.attached,
        first_port: this.#healthPort.first,
        listens: this.orders.listens,
        watchdog_id: this.orders.watchdogId,
      },
      local: {
        ok: !shown,
        reason: shown?.reason ?? null,
        consumers,
        event_loop_blocked_s: blockedS,
      },
      shared: {
        ok: readings.every((it) => it.misconfigured || dependencies[it.name]?.ok),
        dependencies,
        wait_lists: brokers.flatMap((broker) => [...broker.waitLists.values()]),
      },
    };
    return { health, fault };
  }

  mirror() {
    for (const thread of this.threads) thread.mirror();
  }

  /**
   * @param {Meter} meter
   * @returns {Consumer}
   */
  #read(meter, { wedged, excused } = { wedged: false, excused: false }) {
    const { broker, spec } = meter;
    const queuePaused = Boolean(spec.bull && broker?.waitLists.get(spec.bull.prefix)?.paused);
    const consumer = meter.read(this.orders.timings.stall_after_s, { queuePaused, wedged, excused });
    // Another worker's Redis is no excuse for this one.
    if (broker && this.#brokers.size > 1) {
      const others = spec.needs ?? new Set([...this.data.dependencies, "postgres"]);
      consumer.needs = [broker.name, ...[...others].filter((name) => name !== FIRST_BROKER)];
    }
    // With no probe of Redis, its outage would pass for a parked worker.
    const unprobed = whyUnprobed(meter);
    return unprobed ? { ...consumer, ...NO_SIGNAL, no_signal: consumer.no_signal ?? unprobed } : consumer;
  }

  /** @param {ToMonitor & { type: "added" }} message */
  #meterFor({ spec, counts }) {
    const { attached, redis } = this.data.settings;
    const meter = new Meter(spec, counts, awakeS);
    // An app that has not asked for us has set no limit, so a job has all the time that it takes.
    if (attached) meter.untimedS = Infinity;
    if (!spec.bull) return meter;
    const server = redis ?? spec.bull.server;
    if (typeof server === "string") {
      this.problems.note("the fetch signal", `a parked worker of ${clean(spec.queue)} is not found, since ${server}`);
    } else {
      meter.broker = this.#brokerAt(server);
      if (spec.bull.rescue) meter.broker.heartbeat?.add(spec.bull.prefix, spec.queue, spec.bull.rescue);
    }
    return meter;
  }

  /** @param {Server} server */
  #brokerAt(server) {
    const place = placeOf(server);
    let broker = this.#brokers.get(place);
    if (!broker) {
      broker = new Broker(this.#brokers.size ? `${FIRST_BROKER}@${clean(place)}` : FIRST_BROKER, server, this);
      this.#brokers.set(place, broker);
      this.orders.listenToRedis(server);
      void broker.run();
    }
    return broker;
  }

  /**
   * @param {AppThread} thread
   * @param {number} consumer
   */
  #close({ meters }, consumer, forError = false) {
    const meter = meters.get(consumer);
    meters.delete(consumer);
    if (meter) this.closed.add(meter, this.meters, forError);
  }

  /** @param {AppThread} thread */
  #forget(thread) {
    if (!this.threads.includes(thread)) return;
    for (const consumer of [...thread.meters.keys()]) this.#close(thread, consumer);
    this.threads.splice(this.threads.indexOf(thread), 1);
    thread.tell({ type: "closed" });
  }

  /** @param {AppThread} thread */
  async #beat(thread) {
    const own = new Set([...thread.meters.values()].flatMap((meter) => meter.broker ?? []));
    await Promise.all([...own].map((broker) => broker.beatSoon()));
    if (this.threads.includes(thread)) thread.tell({ type: "beaten", stallAfterS: this.orders.timings.stall_after_s });
  }

  #tick() {
    const { orders } = this;
    const suspended = realS() - this.#tickedAtS > SUSPENDED_AFTER_S;
    this.#tickedAtS = realS();
    for (const thread of this.threads.filter((it) => it.ended)) this.#forget(thread);
    for (const thread of this.threads) thread.makeAllowances(suspended);
    for (const meter of this.meters) {
      // Redis refuses us, and has never answered the library either. A restart would change nothing.
      const refused = !meter.heard && meter.broker?.reading.misconfigured;
      if (refused && !meter.starting(orders.timings.start_grace_s)) meter.pause("queue_error");
    }
    const { health, fault } = this.assess();
    this.isInDoubt = fault !== null || health.local.consumers.some((it) => excessSilenceS(it) > LATE_REPLY_S);
    if (this.#mayWaitForLock(health)) void this.#ports.refresh(this.sandboxes);
    void this.ordersByUrl.askIfDue(fault !== null);
    if (orders.mode !== this.#loggedMode) log(`mode is now ${(this.#loggedMode = orders.mode)}`);
    if (fault) this.#onFault(fault);
    else this.#failedChecks = 0;
    this.#leaveIfFailing();
  }

  #leaveIfFailing() {
    const { grant, mayExit } = this.orders;
    if (!grant?.failing || !mayExit || this.departure.begun) return;
    if (!this.meters.some((meter) => meter.outcomes.failedInARow)) return;
    log("exiting on the watchdog's grant: jobs fail here that finish elsewhere");
    this.departure.selfExit(null, grant.stop_grace_s);
  }

  /** @param {import("../local-fault.js").Fault} fault */
  #onFault(fault) {
    const { orders } = this;
    if (this.#failedChecks++ === 0) {
      this.#failingSinceS = awakeS();
      log(`unhealthy (${fault.reason}): ${fault.text}`);
    }
    const confirmed = confirms(orders.timings, this.#failedChecks, awakeS() - this.#failingSinceS);
    const { grant } = orders;
    // If the app serves the document, then with its event loop wedged no watchdog can see the fault.
    const unseen = this.main.wedged && this.data.settings.port === null;
    if (confirmed && orders.mayExit && (grant || orders.alone || unseen)) {
      const authority = grant ? "on the watchdog's grant" : "with no watchdog to ask";
      log(`exiting ${authority} (${fault.reason}): ${fault.text}`);
      this.departure.selfExit(fault, grant?.stop_grace_s);
    }
  }
}
