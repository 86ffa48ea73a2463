// Asks for the document at view/WINDOW, draws it, and says so whenever what is drawn may be old.
import { $, element, say, update } from "./dom.js";
import { incidentPage } from "./incident.js";
import { incidentList, recap } from "./incidents.js";
import { alerts, modes } from "./present.js";
import { groups, showDetail } from "./timeline.js";
import { before, moment, span, zone } from "./words.js";

const WINDOWS = ["15m", "1h", "24h", "7d"];
const POLL_MS = 2000;
const HIDDEN_POLL_MS = 10_000;
const ICONS = { well: "well.svg", warning: "warning.svg", critical: "critical.svg" };

const incident = new URLSearchParams(location.search).get("incident");
const chosenWindow = () => WINDOWS.find((it) => `#${it}` === location.hash) ?? "24h";

/** The time of the last round that was drawn. */
let trueAt = null;
let requests = 0;
let timer;

function announce(text, tone, live, below) {
  say("#headline", text, tone);
  say("#recap", below);
  say("#pulse", live ? "live" : "not live", live ? "well" : "critical");
  document.title = `${text} · Stalldog`;
  for (const [selector, name] of [["link[rel=icon]", "href"], [".brand img", "src"]]) {
    const icon = ICONS[tone] ?? "icon.svg";
    if ($(selector).getAttribute(name) !== icon) $(selector).setAttribute(name, icon);
  }
  $("main").classList.toggle("stale", !live);
}

function announceStale(text, advice = "") {
  const since = trueAt ? `Nothing on this page is newer than ${moment(trueAt)}. ` : "";
  announce(text, "critical", false, since + advice);
}

function draw(view) {
  $("main").hidden = !view.active;
  if (!view.active) return announce("Standing by: this watchdog is not the one that acts", "neutral", true, "");
  trueAt = before(view, view.age_s);
  if (view.age_s > 3 * view.interval_s + 5) announceStale(`The watchdog's last round was ${span(view.age_s)} ago`);
  else if (incident === null) announce(view.headline.text, view.headline.tone, true, recap(view));
  else announce(`Now: ${view.headline.text}`, view.headline.tone, true, "");

  update($("#notes"), view.notes.map((note) => element("p", note)));
  if (incident !== null) return update($("#incident"), incidentPage(view));
  update($("#mode"), modes(view));
  update($("#alerts"), alerts(view));
  update($("#incidents"), incidentList(view));
  update($("#groups"), groups(view));
  say("#zone", `Times are in ${zone()}`);
  for (const link of $("#windows").children) link.ariaCurrent = link.hash === `#${chosenWindow()}`;
}

async function refresh() {
  const request = ++requests;
  clearTimeout(timer);
  // A browser refuses to fetch a URL that holds the password the page was opened with.
  const url = new URL(`view/${chosenWindow()}${location.search}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(5000) }).catch(() => null);
  const view = response?.ok && (await response.json().catch(() => null));
  if (request !== requests) return;
  // A hidden tab goes on asking, since its title and its icon are all that shows of it.
  timer = setTimeout(refresh, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  if (view) {
    try {
      draw(view);
    } catch (error) {
      announce("This page cannot show the watchdog's answer", "critical", false, "Reload it: the watchdog may be of another release.");
      throw error;
    }
  } else if ([401, 403].includes(response?.status)) {
    announceStale("The watchdog refuses this page's token", "Reload it, and give WATCHDOG_TOKEN as the password.");
  } else {
    announceStale(response ? `The watchdog's answer is an error (HTTP ${response.status})` : "The watchdog does not answer");
  }
}

document.body.classList.toggle("one-incident", incident !== null);
$("#incident").hidden = incident === null;
$("#overview").hidden = incident !== null;
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
document.addEventListener("freeze", () => announce("Asleep: open this tab", "neutral", false, ""));
document.addEventListener("resume", refresh);
for (const type of ["pointerover", "focusin", "focusout"]) document.body.addEventListener(type, showDetail);
refresh();
