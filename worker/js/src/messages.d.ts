/** What the app's thread and the monitor's thread say to each other. */
import type { Frame, Health } from "../stalldog.js";

export interface ConsumerSpec {
  queue: string;
  concurrency: number;
  fetchEveryS: number | null;
  /** Why that is null, and what would give the signal. */
  noSignal?: string | null;
  /** Its library lacks a hook, so no job of it is followed. */
  jobsUnseen?: boolean;
  /** For a library with a second connection: the longest normal time between two replies there. */
  pollEveryS?: number;
  timeoutS: number | null;
  needs: string[] | null;
  /** The stack at which the app made it, as an error has it. */
  site: string;
  bull?: {
    library: "bull" | "bullmq";
    /** Of the queue's keys, such as `bull:store:`. */
    prefix: string;
    /** Where the library's own client connects, or why that cannot be probed. */
    server: Server | string;
    /** The worker's own settings, where the library's jobs can be rescued. */
    rescue: { lockMs: number; mostInterruptions: number } | null;
  };
}

type FromUrl = ReturnType<typeof import("./urls.js").asRedisUrl>;
export type UrlTls = NonNullable<FromUrl["tls"]>;
/** As the app gave them to its client. */
export type ClientTls = { ready: import("node:tls").ConnectionOptions; checkHostname: boolean };

export interface Server {
  address: { host?: string; port?: number; family?: number; path?: string };
  tls: UrlTls | ClientTls | null;
  username: string;
  password: string;
  database: number;
  /** Those who know the address. */
  sentinel?: { master: string; servers: Server[]; natMap: Record<string, { host: string; port: number }> };
}

/** A worker thread that asks to be watched: its `BroadcastChannel`, and its folder under /proc. */
export interface Caller {
  channel: string;
  task: string;
  threadId: number;
}

/** A BullMQ job that this process holds, as the Lua scripts take it. */
export interface Claim {
  queue: string;
  id: string;
  token: string;
  starts: number;
  /** Its handler has not begun, so it is not to blame if the process dies. */
  waiting?: boolean;
}

/** The result of one check of a dependency. */
export interface Checked {
  error: string | null;
  cause?: import("./outages.js").Cause;
  latencyMs: number;
}

/** In shared memory, and wrapping round: a consumer's replies on each connection, and its jobs taken. */
export interface Counts {
  replies: Uint32Array;
  polls: Uint32Array;
  jobs: Uint32Array;
}

/** What is in shared memory: a job whose handler runs, and one whose lock is to be kept. */
export type Note = Running | Held;
export type Running = { job: number; consumer: number; id: string; name: string; timeoutS?: number };
export type Held = { job: number; consumer: number; claim: Claim };

/** Where a sandboxed handler runs: the id of its process, or a thread. */
export type Sandbox = number | "thread";

/** The first two are about the consumer, and the others about one job. */
export type StepKind =
  | "polling"
  | "closing"
  | "scheduling"
  | "child_starting"
  | "child_stopped"
  | "child_dead"
  | "storing";

export interface SlowStep {
  kind: StepKind;
  id: string;
  name: string;
  /** Its number, if it has a slot. */
  job?: number;
  ageS: number;
  slackS: number;
}

export interface TaskRecord {
  name: string;
  error: string;
  finished: number;
  failed: number;
  finishedInARow: number;
  failedInARow: number;
  finishedAtS: number | null;
  failedAtS: number | null;
  failingSinceS: number;
  endedAtS: number;
  /** In this period and in the one before, or -1. */
  longestS: number;
  longestBeforeS: number;
}

export interface OutcomesReport {
  atS: number;
  failedInARow: number;
  failingSinceS: number;
  tasks: TaskRecord[];
}

/** Of one consumer, at a tick. It has `outcomes` only if they have changed. */
export type Progress = { steps: SlowStep[]; outcomes: OutcomesReport | null };

/** What a fetch loop waits on, and the stack of its last call of the agent if it is the app's own. */
export type Standing = { waitsOn: string | null; site?: string };

/** What keeps an event loop waiting. */
export type Handles = { peers: { host: string; port: number }[]; children: number[]; requests: string[] };

export interface Whereabouts {
  jobs: { job: number; handler: Frame | null; sandbox: { file: string; pid?: number; threadId?: number } | null }[];
  loops: ({ consumer: number } & Standing)[];
  /** Null where the runtime does not tell. */
  handles: Handles | null;
}

export type ToMonitor =
  | { type: "pulse"; sandboxes: Sandbox[]; progress: Map<number, Progress> }
  | { type: "whereabouts"; said: Whereabouts | null }
  | { type: "goodbye"; said: Int32Array }
  | ({ type: "checked"; name: string } & Checked)
  | { type: "problem"; task: string; error: string | null }
  | { type: "added"; consumer: number; spec: ConsumerSpec; counts: Counts }
  | { type: "changed"; consumer: number; running: boolean; concurrency: number }
  | { type: "paused"; consumer: number; reason: string }
  | { type: "removed"; consumer: number; forError: boolean }
  | { type: "slot"; memory: SharedArrayBuffer }
  | { type: "health" | "draining" | "hurry" | "beat" }
  | { type: "closed" }
  | ({ type: "thread" } & Caller)
  | { type: "log"; line: string }
  | { type: "exiting"; sandboxes: Sandbox[]; code: number; orderly: boolean };

export type ToApp =
  | { type: "started"; bootId: string; problem: string | null }
  | { type: "health"; health: Health }
  | { type: "beaten"; stallAfterS: number }
  | { type: "lost"; job: number }
  | { type: "whereabouts"; withHandlers: boolean }
  | { type: "drain" | "leave" | "closed" }
  | { type: "exit"; code: number };

export interface MonitorData {
  settings: import("./settings.js").Settings;
  bootId: string;
  dependencies: string[];
  /** The script that the process was started with. */
  entry: string | undefined;
  /** How long after boot the app began. */
  begunAtS: number;
  /** Set to 1 when the app's thread, which waits in its `exit` event or for our port, may go on. */
  signedOff: Int32Array;
}
