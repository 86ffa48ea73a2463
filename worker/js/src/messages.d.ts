/** What the app's thread and the monitor's thread say to each other. */
import type { Health } from "../stalldog.js";

export interface ConsumerSpec {
  queue: string;
  concurrency: number;
  fetchEveryS: number | null;
  timeoutS: number | null;
  needs: string[] | null;
  /** For BullMQ: the queue's key prefix, such as `bull:store:`, and the worker's own settings. */
  bull?: { prefix: string; lockMs: number; mostInterruptions: number };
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

/** In shared memory, and wrapping round: a consumer's replies from the queue, and its jobs taken. */
export interface Counts {
  replies: Uint32Array;
  jobs: Uint32Array;
}

/** What is in shared memory: a job whose handler runs, and one whose lock is to be kept. */
export type Note = Running | Held;
export type Running = { job: number; consumer: number; id: string; name: string };
export type Held = { job: number; claim: Claim };

/** Where a sandboxed handler runs: the id of its process, or a thread. */
export type Sandbox = number | "thread";

export type ToMonitor =
  | { type: "pulse"; sandboxes: Sandbox[] }
  | ({ type: "checked"; name: string } & Checked)
  | { type: "problem"; task: string; error: string | null }
  | { type: "added"; consumer: number; spec: ConsumerSpec; counts: Counts }
  | { type: "changed"; consumer: number; running: boolean; concurrency: number }
  | { type: "paused"; consumer: number; reason: string }
  | { type: "removed"; consumer: number }
  | { type: "slot"; memory: SharedArrayBuffer }
  | { type: "health" | "draining" | "hurry" | "beat" }
  | { type: "log"; line: string }
  | { type: "exiting"; sandboxes: Sandbox[]; code: number };

export type ToApp =
  | { type: "started"; problem: string | null }
  | { type: "health"; health: Health }
  | { type: "beaten"; stallAfterS: number }
  | { type: "lost"; job: number }
  | { type: "leave" }
  | { type: "exit"; code: number };

export interface MonitorData {
  settings: import("./settings.js").Settings;
  bootId: string;
  dependencies: string[];
  /** Set to 1 when the app's thread, which waits in its `exit` event, may go on. */
  signedOff: Int32Array;
}
