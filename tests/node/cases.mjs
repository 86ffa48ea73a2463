// Holds worker/js to the tables in tests/cases, on Node or Bun. It prints each case that passes.
// tests/agent/test_cases.py is its twin.
import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { hostname, tmpdir } from "node:os";
import { join } from "node:path";
import { jobTimeoutS, localFault } from "../../worker/js/src/local-fault.js";
import { renderMetrics } from "../../worker/js/src/monitor/metrics.js";
import { StandingOrders } from "../../worker/js/src/monitor/orders/standing.js";
import { readSettings } from "../../worker/js/src/settings.js";
import { clean } from "../../worker/js/src/text.js";

const TABLES = new URL("../cases/", import.meta.url);
const folder = mkdtempSync(join(tmpdir(), "stalldog-cases-"));

const only = (object, wanted) => Object.fromEntries(Object.keys(wanted).map((key) => [key, object[key]]));

const runners = {
  local_rule({ consumer, calm_s = {}, watched_s, fault }, table) {
    const found = localFault([{ ...table.consumer, ...consumer }], 10, calm_s, watched_s);
    assert.equal(found?.reason ?? null, fault);
  },

  redaction({ text, limit = 200, shown }) {
    assert.equal(clean(text, limit), shown);
  },

  settings({ variables, files = {}, gives, refused }, { defaults, secret }) {
    const environment = { ...variables };
    for (const [name, text] of Object.entries(files)) writeFileSync((environment[name] = join(folder, name)), text);
    const variableIn = (message) => {
      assert.ok(!message.includes(secret) && !message.includes("\n"), message);
      return /[A-Z]+_[A-Z_]+/.exec(message)[0].replace(/_FILE$/, "");
    };
    const read = () => readSettings({}, environment);
    if (refused) return assert.throws(read, ({ name, message }) => name === "ConfigError" && variableIn(message) === refused);

    const settings = read();
    const { redis, watchdog } = settings;
    const host = watchdog?.host.includes(":") ? `[${watchdog.host}]` : watchdog?.host;
    const found = {
      ...only(settings, { service: 1, namespace: 1, mode: 1, host: 1, port: 1 }),
      replica_id: settings.replicaId === hostname() ? null : settings.replicaId,
      redis: redis && [Boolean(redis.tls), redis.username, redis.password, redis.address.host, redis.address.port, redis.database],
      watchdog: watchdog && `${watchdog.tls ? "https" : "http"}://${host}:${watchdog.port}${watchdog.prefix}`,
      token: watchdog?.token ?? null,
      problem: settings.watchdogProblem && variableIn(settings.watchdogProblem),
      stop_grace_s: settings.stopGraceS,
      lease_s: settings.leaseS,
      timings: settings.ownTimings,
      ignored: settings.warnings.map(variableIn).sort(),
    };
    assert.deepEqual(found, { ...defaults, ...gives });
  },

  orders({ variables, steps }, table) {
    let nowS = 1000;
    const standing = new StandingOrders(readSettings({}, variables), () => nowS);
    const ask = (via, answer) => {
      if (answer === "unclear") return standing.cannotTell(via);
      if (answer === "nobody") return standing.heard(via, nowS, null);
      const { age_s = 0, orders = {}, grant = null } = answer;
      const whole = typeof orders === "object" ? { ...table.orders, ...orders } : orders;
      standing.heard(via, nowS, { ageS: age_s, orders: whole, grant });
    };
    for (const [number, step] of steps.entries()) {
      for (let times = step.times ?? 1; times--; ) {
        nowS += step.wait_s ?? 1;
        for (const via of ["url", "redis"]) if (via in step) ask(via, step[via]);
      }
      const { mode, mayExit, grant, via, alone, redisIsForeign, timings } = standing;
      const found = { mode, via, alone, may_exit: mayExit, foreign: redisIsForeign, ...timings };
      Object.assign(found, { listens: standing.listens, watchdog_id: standing.watchdogId });
      found.grant = grant && [grant.for_s, grant.stop_grace_s];
      found.failing = grant?.failing ?? false;
      found.limits = step.expect?.limits?.map(([queue, name]) => [queue, name, jobTimeoutS(standing.jobTimeouts, queue, name)]);
      assert.deepEqual({ number, ...only(found, step.expect ?? {}) }, { number, ...step.expect });
    }
  },

  metrics({ consumers = [{}], wait_lists = [{}], series }, table) {
    const document = structuredClone(table.document);
    document.local.consumers = consumers.map((change) => ({ ...table.consumer, ...change }));
    document.shared.wait_lists = wait_lists.map((change) => ({ ...table.wait_list, ...change }));
    const text = renderMetrics(document);
    const types = [...text.matchAll(/^# TYPE stalldog_worker_(\w+) (\w+)$/gm)].map((match) => match.slice(1));
    const names = Object.keys(table.cases[0].series);
    assert.deepEqual(types, names.map((name) => [name, name.endsWith("_total") ? "counter" : "gauge"]));

    const found = Object.fromEntries(names.map((name) => [name, []]));
    for (const line of text.split("\n").filter((line) => line && !line.startsWith("#"))) {
      const [, name, labels, value] = /^stalldog_worker_(\w+)\{(.*)\} (\S+)$/.exec(line);
      const pairs = [...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((match) => match.slice(1));
      const { service, replica, ...own } = Object.fromEntries(pairs);
      assert.deepEqual([service, replica], [document.replica.service, document.replica.id]);
      found[name].push([own, Number(value)]);
    }
    assert.deepEqual(only(found, series), series);
  },
};

for (const file of readdirSync(TABLES).sort()) {
  const [name, table] = [file.replace(".json", ""), JSON.parse(readFileSync(new URL(file, TABLES), "utf8"))];
  for (const each of table.cases) {
    try {
      runners[name](each, table);
      console.log(`${name}: ${each.name}`);
    } catch (error) {
      console.error(`FAILED ${name}: ${each.name}\n${error.message}`);
      process.exitCode = 1;
    }
  }
}
rmSync(folder, { recursive: true });
