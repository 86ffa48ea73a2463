// A health document as Prometheus text, under the Python agent's names, and held to the same table of
// cases.

/** @typedef {[labels: Record<string, string>, value: number | boolean | null]} Sample */

const CONSUMER_METRICS = /** @type {const} */ ([
  ["running", "consumer_running", "1 while the fetch loop exists."],
  ["paused", "consumer_paused", "1 while it does not fetch on purpose."],
  ["concurrency", "concurrency", "Slots now allowed."],
  ["in_flight", "jobs_in_flight", "Handlers running."],
  ["overdue", "jobs_overdue", "Jobs still running long past their timeout."],
  ["last_job_taken_age_s", "last_job_taken_age_seconds", "Since this process took a job."],
  ["fetch_silence_s", "fetch_silence_seconds", "With a free slot and no reply from the queue."],
  ["fetch_every_s", "fetch_every_seconds", "The longest silence that is normal."],
  ["jobs_taken", "jobs_taken_total", "By this process."],
]);
const WAIT_LIST_METRICS = /** @type {const} */ ([
  ["waiting", "jobs_waiting", "Jobs in the shared wait list."],
  ["oldest_age_s", "oldest_waiting_age_seconds", "How long the oldest of them has waited."],
]);

/** @param {import("../../stalldog.js").Health} health */
export function renderMetrics({ replica, local, shared }) {
  /** @type {string[]} */
  const lines = [];

  /** @type {(suffix: string, help: string, samples: Sample[]) => void} */
  const family = (suffix, help, samples) => {
    const name = `stalldog_worker_${suffix}`;
    lines.push(`# HELP ${name} ${help}`);
    lines.push(`# TYPE ${name} ${name.endsWith("_total") ? "counter" : "gauge"}`);
    for (const [own, value] of samples) {
      const labels = Object.entries({ service: replica.service, replica: replica.id, ...own });
      const text = labels.map(([label, it]) => `${label}="${escaped(it)}"`).join(",");
      if (value != null) lines.push(`${name}{${text}} ${Number(value)}`);
    }
  };

  const { phase, mode } = replica;
  family("info", "The phase and the mode in force.", [[{ phase, mode: mode ?? "" }, 1]]);
  family("healthy", "1 unless the process has a fault of its own.", [[{}, local.ok]]);
  family("uptime_seconds", "Since the process started.", [[{}, replica.uptime_s]]);
  family(
    "dependency_up",
    "1 while this process reaches the dependency.",
    Object.entries(shared.dependencies).map(([dependency, { ok }]) => [{ dependency }, ok]),
  );
  for (const [field, name, help] of CONSUMER_METRICS) {
    family(name, help, labelled(local.consumers).map(([queue, row]) => [{ queue }, row[field]]));
  }
  for (const [field, name, help] of WAIT_LIST_METRICS) {
    family(name, help, labelled(shared.wait_lists).map(([queue, row]) => [{ queue }, row[field]]));
  }
  return `${lines.join("\n")}\n`;
}

/**
 * Prometheus refuses two series with the same labels, so a second loop is `QUEUE#2`.
 * @template {{ queue: string }} Row
 * @param {Row[]} rows
 * @returns {[queue: string, row: Row][]}
 */
function labelled(rows) {
  const taken = new Set();
  return rows.map((row) => {
    let label = row.queue;
    for (let count = 2; taken.has(label); count++) label = `${row.queue}#${count}`;
    taken.add(label);
    return [label, row];
  });
}

/**
 * Prometheus knows these three escapes, and refuses JSON's others.
 * @param {string} text
 */
const escaped = (text) => text.replace(/[\\"]/g, "\\$&").replaceAll("\n", "\\n");
