// A row for each dependency and replica. Where marks overlap, page.css puts the worst on top.
import { $, element, folded } from "./dom.js";
import { before, counted, day, minute, moment, span } from "./words.js";

const HEAL_PX = 36;
const QUIET_ROWS = 6;

const isWell = (state, view) => ["up", "well", ...view.well].includes(state);

function family(state, view) {
  if (state === "crashing" || view.faults.includes(state)) return `${state}.fault`;
  if (view.doubts.includes(state)) return `${state}.doubt`;
  return isWell(state, view) ? `${state}.well` : state;
}

/** Heals whose marks would cover one another share one, which looks as the last of them ended. */
function clusters(heals, view) {
  const apart_s = (HEAL_PX * view.window_s) / ($(".track")?.clientWidth || 300);
  const found = [];
  for (const heal of [...heals].reverse()) {
    if (found.length && heal.ago_s - found.at(-1).at(-1).ago_s < apart_s) found.at(-1).unshift(heal);
    else found.push([heal]);
  }
  return found.reverse();
}

function track(row, view) {
  const percent = (seconds) => `${(100 * Math.min(Math.max(seconds, 0), view.window_s)) / view.window_s}%`;
  const at = (ago_s) => moment(before(view, ago_s));
  const mark = (name, ago_s, label, stop, text) => {
    const made = element(`span.${name}`, { role: "img", "aria-label": `${row.name}: ${label}` }, stop && { tabindex: 0 }, text);
    made.style.right = percent(ago_s);
    return made;
  };
  const spells = [...row.spells, ...view.unwatched].map(({ state, text, from_s, until_s, lasted_s, times }) => {
    const often = times > 1 && !isWell(state, view) ? ` ${times} times,` : "";
    const lasted = `${span(lasted_s)}${until_s === null ? " so far" : ""}`;
    const label = `${state}${often} for ${lasted}, from ${at(from_s)}${text ? `: ${text}` : ""}`;
    const name = `spell.${family(state, view)}`;
    const made = mark(name, until_s ?? view.age_s, label, /fault|down/.test(name));
    made.style.width = percent(Math.min(from_s, view.window_s) - (until_s ?? view.age_s));
    return made;
  });
  const heals = clusters(row.heals, view).map((some) => {
    const { outcome, ago_s } = some.at(-1);
    const look = !outcome ? "running" : outcome === "cured" ? "cured" : "uncured";
    const signs = some.slice(-3).map((it) => (!it.outcome ? "…" : it.outcome === "cured" ? "✓" : "✕"));
    const each = some.slice(-5).map((it) => `${it.method} at ${at(it.ago_s)}, ${it.outcome ?? "under way"}`);
    const label = (some.length > 5 ? `${some.length} heals; the last: ` : "") + each.join("; then ");
    return mark(`heal.${look}`, ago_s, label, true, some.length > 3 ? `${some.length} ${signs[2]}` : signs.join(""));
  });
  return element(heals.length ? "div.track.healed" : "div.track", spells, heals);
}

function jobs(row, view) {
  if (row.in_flight == null) return [];
  const [last_s, oldest_s] = [row.last_job_taken_age_s, row.oldest_job_s];
  return [
    last_s === null ? "no job taken yet" : `last job ${span(last_s + view.age_s)} ago`,
    `${row.in_flight} of ${row.concurrency} slots${row.waiting ? `, ${row.waiting} wait` : ""}`,
    oldest_s >= 10 && `oldest job ${span(oldest_s)}`,
  ].map((text) => text && element("span", text));
}

function line(row, view) {
  const now = isWell(row.condition, view) ? "" : [row.text, row.action].filter(Boolean).join("; ");
  return element(
    "div.row", { "data-key": row.name },
    element("span.name", row.name),
    element(`span.verdict.${family(row.condition, view)}`, row.condition),
    element("span.jobs", jobs(row, view)),
    track(row, view),
    now && element("p.why", `Now: ${now}`),
    row.summary && element("p.why.summary", `In this time: ${row.summary}`),
  );
}

function group(title, rows, view) {
  const tick = view.window_s > 86400 ? day : minute;
  const ticks = [1, 0.75, 0.5, 0.25].map((share) => tick(before(view, share * view.window_s)));
  const quiet = rows.filter((row) => isWell(row.condition, view) && !row.summary);
  const hidden = rows.length > QUIET_ROWS && quiet.length > 2 ? quiet : [];
  const lines = (some) => some.map((row) => line(row, view));
  return element(
    "section.group", { "data-key": title },
    element("div.row", element("h3.title", title), element("div.axis", [...ticks, "now"].map((it) => element("span", it)))),
    lines(rows.filter((row) => !hidden.includes(row))),
    hidden.length > 0 && folded(`${counted(hidden.length, "replica")} well, with no trouble in this time`, lines(hidden)),
  );
}

/** The replicas come with the worst first, and so do their services. */
export function groups(view) {
  const services = [...new Set(view.replicas.map((it) => it.service))];
  return [
    view.dependencies.length > 0 && group("Dependencies", view.dependencies, view),
    ...services.map((service) => group(service, view.replicas.filter((it) => it.service === service), view)),
  ];
}

export function showDetail({ type, target }) {
  const label = type !== "focusout" && target.matches(".track > *") && target.getAttribute("aria-label");
  $("#detail").hidden = !label;
  $("#detail").textContent = label || "";
}
