/** Seconds, or text such as `"500ms"`, `"90s"` or `"1m30s"`. */
export type Duration = number | string;

export interface Options {
  /**
   * What the jobs need besides Redis, by name. To throw, return false or take over 2 s says it is
   * down. Call the database `postgres`, as the watchdog does.
   */
  dependencies?: Record<string, () => unknown>;
  /** The Redis that holds the queues. By default `REDIS_URL`, or else each worker's own connection says. */
  redisUrl?: string;
  /**
   * By default the first free port from `WATCHDOG_HEALTH_PORT` on, or else `HEALTH_PORT`, or else the
   * first free one from 4002 on. With `false`, serve `health()` yourself.
   */
  port?: number | false;
}

export interface ConsumerOptions {
  /** After this a job's `AbortSignal` fires. One that runs on for `stall_after` more is overdue. */
  timeout?: Duration;
  /** The dependencies that it waits for, and whose outage excuses it. By default, all. */
  needs?: readonly string[];
}

export interface LoopOptions extends ConsumerOptions {
  /** The longest time that is normal between two replies from the queue. */
  every: Duration;
  /** With this many jobs running, the loop stops polling. By default 1, which suits batches too. */
  concurrency?: number;
}

/** A BullMQ `Worker`, of version 3 to 6. */
export interface BullWorker {
  readonly name: string;
  isRunning(): boolean;
  close(force?: boolean): Promise<void>;
}

/** A Bull 4 `Queue`, before or after its calls of `process`. */
export interface BullQueue {
  readonly name: string;
  process(...values: any[]): Promise<void>;
  close(doNotWaitJobs?: boolean): Promise<void>;
}

export interface Loop {
  /** Await this before each poll. It waits while a dependency is down, and is false on shutdown. */
  ready(): Promise<boolean>;
  /** The queue replied, with jobs or with none. */
  fetched(): void;
  /** Run one job, and pass on its result or its error. Jobs of one `name` are compared with one another. */
  run<T>(id: string | number | bigint, handler: (signal: AbortSignal) => T, name?: string): Promise<Awaited<T>>;
  /** The loop has ended on purpose. */
  close(): void;
}

export interface Stalldog {
  /** Watch a worker until it is closed. Returns the same worker. */
  watch<W extends BullWorker | BullQueue>(worker: W, options?: ConsumerOptions): W;
  /** Watch a polling loop of your own. */
  loop(name: string, options: LoopOptions): Loop;
  /** The document that `/health` serves. */
  health(): Promise<Health>;
  /** Take no more jobs, and report `draining`. SIGTERM and SIGINT do this by themselves. */
  drain(): void;
}

/** Begin to report this process's health. Call it once. It rejects with a `ConfigError`. */
export function start(options?: Options): Promise<Stalldog>;

/** A setting that cannot be used. The message is one line, fit to show as it is. */
export class ConfigError extends Error {}

/** The health contract, version 1. */
export interface Health {
  contract: 1;
  status: "healthy" | "unhealthy";
  replica: {
    id: string;
    service: string;
    boot_id: string;
    uptime_s: number;
    phase: "starting" | "running" | "draining";
    mode: string;
    drain_left_s: number | null;
    /** How it hears a watchdog that is alive, if it does. */
    orders_via?: "url" | "redis" | null;
    /** The app has not asked for the agent, so only a stated limit may cut a job. */
    attached?: boolean;
    /** Where its search for a free port began. Null if its port is fixed. */
    first_port?: number | null;
    /** The ports of the other processes whose search began there. */
    neighbours?: number[];
    container?: Container | null;
    listens?: Listens;
    /** From the orders in force, while it hears the watchdog that gave them. */
    watchdog_id?: string | null;
  };
  local: {
    ok: boolean;
    reason: "consumer_stopped" | "job_overdue" | "fetch_parked" | "loop_hung" | "job_not_started" | null;
    consumers: Consumer[];
    event_loop_blocked_s: number;
    jobs?: HeldJobs;
    tasks?: Task[];
    problems?: Problem[];
    ports?: number[];
  };
  shared: {
    ok: boolean;
    dependencies: Record<string, Dependency>;
    wait_lists: WaitList[];
  };
}

/** Where a replica looks for orders. None of it holds a login. */
export interface Listens {
  namespace: string;
  url: string | null;
  /** As `HOST:PORT/DATABASE`. */
  redis: string | null;
}

/** The other processes of the replica's container, each by the kernel's short name for it. */
export interface Container {
  /** From its own parent up to process 1. */
  parents: string[];
  /** Those that are neither above nor below it. */
  beside: string[];
  detached: boolean;
}

export interface Consumer {
  queue: string;
  running: boolean;
  paused: boolean;
  paused_reason: string | null;
  concurrency: number;
  in_flight: number;
  overdue: number;
  overdue_jobs: { id: string; name: string; running_s: number; timeout_s: number | null }[];
  jobs_taken: number;
  last_job_taken_at: string | null;
  last_job_taken_age_s: number | null;
  fetch_silence_s: number | null;
  fetch_every_s: number | null;
  needs: string[] | null;
  /** The jobs that it has fetched and not begun. */
  unstarted?: number;
  /** The longest that one of those has waited with no excuse. */
  unstarted_s?: number | null;
  /** By how much the library is late with a step that does not depend on a free slot. */
  loop_silence_s?: number | null;
  failed_in_a_row?: number;
  failing_s?: number | null;
  /** Why it gives no fetch signal, with the version or the setting that would. */
  no_signal?: string | null;
  /** It was given a `timeout`, which holds for each job that has none of its own. */
  limits_every_job?: boolean;
}

export interface Dependency {
  ok: boolean;
  latency_ms: number | null;
  error: string | null;
  last_down_age_s: number | null;
  refusing?: boolean;
  /** Of Redis: it holds no orders of the watchdog that the replica hears, so may be another. */
  foreign?: boolean;
}

export interface HeldJob {
  queue: string;
  id: string;
  name: string;
  started: boolean;
  running_s?: number;
  timeout_s?: number | null;
  /** The app has stated that limit, so `job_timeout` does not replace it. */
  own_timeout?: boolean;
}

export interface HeldJobs {
  listed: HeldJob[];
  unlisted: number;
}

/** How the jobs of one name have ended in this process. */
export interface Task {
  queue: string;
  name: string;
  finished: number;
  failed: number;
  finished_in_a_row: number;
  failed_in_a_row: number;
  finished_age_s: number | null;
  failed_age_s: number | null;
  failing_s: number | null;
  /** Of the last job, if it failed. */
  error: string | null;
  /** Of those that have finished in the last five to ten minutes. */
  longest_s: number | null;
}

/** What `/stacks` answers. */
export interface Stacks {
  boot_id: string;
  stacks: Stack[];
}

export interface Stack {
  title: string;
  /** The innermost first. */
  frames: Frame[];
  role: "job" | "loop" | "other";
  queue: string | null;
  jobs: { queue: string; id: string; name: string }[];
  waits_on: string | null;
  count: number;
}

export interface Frame {
  file: string;
  line: number;
  function: string;
  /** It is the app's code, and not that of the runtime, a library or the agent. */
  own: boolean;
}

/** A side task that fails. */
export interface Problem {
  task: string;
  error: string;
  lasted_s: number;
}

export interface WaitList {
  queue: string;
  waiting: number;
  oldest_age_s: number | null;
  paused: boolean;
  /** In Bull, the delayed jobs whose time has come and that nothing has moved. They count as waiting too. */
  late?: number;
  late_s?: number;
}
