// Draws the document at view/WINDOW. Outside text only ever becomes a text node.
"use strict";

const WINDOWS = ["15m", "1h", "24h", "7d"];
const POLL_MS = 2000;

const $ = (selector) => document.querySelector(selector);
const chosenWindow = () => WINDOWS.find((it) => `#${it}` === location.hash) ?? "1h";
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const isWell = (state, view) => state === "up" || view.well.includes(state);
const classes = (state, view) => `${state} ${view.faults.includes(state) ? "fault" : isWell(state, view) ? "well" : ""}`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function span(seconds) {
  const whole = Math.round(seconds);
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m${two(whole % 60)}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h${two((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 86400)}d${two((whole % 86400) / 3600)}h`;
}

function clock(ago_s, options) {
  return new Date(Date.now() - ago_s * 1000).toLocaleString([], { hourCycle: "h23", ...options });
}

const moment = (ago_s) => clock(ago_s, { dateStyle: "medium", timeStyle: "medium" });

// Changes only what differs, so that a selection or a hover survives each poll.
function update(parent, wanted) {
  wanted.forEach((node, n) => {
    const old = parent.childNodes[n];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== node.data) old.data = node.data;
    } else {
      old.className = node.className;
      old.style.cssText = node.style.cssText;
      old.role = node.role;
      old.ariaLabel = node.ariaLabel;
      update(old, [...node.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function say(selector, text, tone = "") {
  update($(selector), [new Text(text)]);
  $(selector).className = tone;
}

function headline(view) {
  const among = (verdicts) => view.verdicts.filter((it) => verdicts.includes(it));
  const of = (some) => `${some.length} of ${counted(view.verdicts.length, "replica")}`;
  const named = (state) => view.dependencies.filter((it) => it.verdict === state).map((it) => it.name);
  const [faulty, blind, well] = [view.faults, ["unobservable"], view.well].map(among);
  const [down, settling] = ["down", "settling"].map(named);
  if (down.length) return [`Outage: ${down.join(" and ")} down`, "critical"];
  if (faulty.length) return [`${of(faulty)} ${[...new Set(faulty)].join(" or ")}`, "critical"];
  if (settling.length) return [`Settling: ${settling.join(" and ")} just back`, "warning"];
  if (blind.length) return [`${of(blind)} cannot be judged`, "warning"];
  if (view.alerts.length) {
    const critical = view.alerts.some((it) => it.severity === "critical");
    return [`${counted(view.alerts.length, "alert")} open`, critical ? "critical" : "warning"];
  }
  if (!view.verdicts.length) return ["No replica is found", "warning"];
  return [`${of(well)} well`, well.length ? "well" : ""];
}

function modeLine({ mode: { name, source, who, why, left_s }, replicas }) {
  const exceptions = replicas.some((it) => it.mode && it.mode !== name);
  const origin = who ? `set by ${who}` : `from the ${source}`;
  const rest = `, ${origin}${left_s ? ` for ${span(left_s)} more` : ""}${why ? `: ${why}` : ""}`;
  return [new Text(exceptions ? "Default mode " : "Mode "), element("b", "", name), new Text(rest)];
}

function alertCard(severity, title, note, text, command) {
  return element(
    "article", `alert ${severity}`,
    element("h2", "", title),
    element("small", "", note),
    element("p", "", text),
    command && element("code", "", command),
  );
}

function alerts(view) {
  const criticalFirst = (a, b) => a.severity.localeCompare(b.severity);
  return [
    ...view.alerts.sort(criticalFirst).map((it) => {
      const title = it.kind[0].toUpperCase() + it.kind.slice(1).replaceAll("_", " ");
      const repeats = it.command && it.text.endsWith(it.command);
      const text = repeats ? it.text.slice(0, -it.command.length) : it.text;
      return alertCard(it.severity, title, `${it.severity}, for ${span(it.open_s)}`, text, it.command);
    }),
    ...view.receivers.map((it) => {
      const text = `They are not taken by ${it.label}: ${it.problem}`;
      return alertCard("warning", "Alerts do not arrive", `${it.waiting} waiting`, text, "watchdog alerts test");
    }),
  ];
}

function track(row, view) {
  const { window_s } = view;
  const percent = (seconds) => `${(100 * Math.min(Math.max(seconds, 0), window_s)) / window_s}%`;
  const mark = (className, ago_s, label) => {
    const made = element("span", className);
    made.style.right = percent(ago_s);
    made.role = "img";
    made.ariaLabel = `${row.name}: ${label}`;
    return made;
  };
  const spells = row.spells.map(({ state, text, from_s, until_s }) => {
    const lasted = `${span(from_s - until_s)}${until_s === null ? " so far" : ""}`;
    const label = `${state} for ${lasted}, from ${moment(from_s)}${text ? `: ${text}` : ""}`;
    const made = mark(`spell ${classes(state, view)}`, until_s, label);
    made.style.width = percent(Math.min(from_s, window_s) - until_s);
    return made;
  });
  const heals = row.heals.map(({ method, outcome, ago_s }) =>
    mark(`heal ${outcome ?? ""}`, ago_s, `${method} at ${moment(ago_s)}, ${outcome ?? "under way"}`),
  );
  return element("div", "track", ...spells, ...heals);
}

function jobs(row, age_s) {
  if (row.in_flight == null) return [];
  const last = row.last_job_taken_age_s;
  return [
    element("span", "", last === null ? "no job taken yet" : `last job ${span(last + age_s)} ago`),
    element("span", "", `${row.in_flight} of ${row.concurrency} slots`),
  ];
}

function group(title, note, rows, view) {
  const format = view.window_s > 86400 ? { month: "short", day: "numeric" } : { timeStyle: "short" };
  const ticks = [1, 0.75, 0.5, 0.25].map((share) => clock(share * view.window_s, format));
  const lines = rows.map((row) => {
    const why = isWell(row.verdict, view) ? "" : [row.text, row.action].filter(Boolean).join("; ");
    const ownMode = row.mode && row.mode !== rows[0].mode && `mode ${row.mode} (${row.mode_source})`;
    return element(
      "div", "row",
      element("span", "name", row.name),
      element("span", `verdict ${classes(row.verdict, view)}`, row.verdict),
      element("span", "jobs", ...jobs(row, view.age_s), ownMode && element("span", "", ownMode)),
      track(row, view),
      why && element("p", "why", why),
    );
  });
  const heading = element(
    "div", "row",
    element("div", "title", element("h2", "", title), element("small", "", note)),
    element("div", "axis", ...[...ticks, "now"].map((tick) => element("span", "", tick))),
  );
  return element("section", "group", heading, ...lines);
}

function groups(view) {
  const services = [...new Set(view.replicas.map((it) => it.service))].map((service) => {
    const rows = view.replicas.filter((it) => it.service === service);
    const { mode, mode_source } = rows[0];
    return group(service, mode ? `mode ${mode} (${mode_source})` : "", rows, view);
  });
  const shared = view.dependencies.length ? [group("Dependencies", "", view.dependencies, view)] : [];
  return [...shared, ...services];
}

function announce(text, tone, live) {
  say("#headline", text, tone);
  say("#pulse", live ? "live" : "not live", live ? "well" : "critical");
  document.title = `${text} · Stalldog`;
  $("main").classList.toggle("stale", !live);
}

function draw(view) {
  $("main").hidden = !view.active;
  if (!view.active) return announce("Standing by: this watchdog is not the one that acts", "", true);
  if (view.age_s > 3 * view.interval_s + 5) {
    announce(`The watchdog's last round was ${span(view.age_s)} ago`, "critical", false);
  } else {
    announce(...headline(view), true);
  }
  update($("#mode"), modeLine(view));
  update($("#alerts"), alerts(view));
  say("#faults", view.faults.join(", "));
  update($("#groups"), groups(view));
  say("#left-out", view.left_out ? `${counted(view.left_out, "more replica")}: see watchdog status` : "");
  for (const link of $("#windows").children) link.ariaCurrent = link.hash === `#${chosenWindow()}`;
}

async function refresh() {
  const asked = chosenWindow();
  try {
    // A browser refuses to fetch a URL that holds the password the page was opened with.
    const url = new URL(`view/${asked}`, location.origin + location.pathname);
    const response = await fetch(url, { signal: AbortSignal.timeout(5000) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const view = await response.json();
    if (asked === chosenWindow()) draw(view);
  } catch (error) {
    console.warn(error);
    announce("The watchdog does not answer", "critical", false);
  }
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

function showDetail({ target }) {
  const label = target.matches(".track > *") && target.ariaLabel;
  $("#detail").hidden = !label;
  $("#detail").textContent = label || "";
}

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
document.body.addEventListener("pointerover", showDetail);
poll();
