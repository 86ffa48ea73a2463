// The page of one incident.
import { element, folded } from "./dom.js";
import { ending } from "./incidents.js";
import { facts } from "./present.js";
import { counted, moment, span } from "./words.js";

const part = (title, ...children) => element("section.group.part", { "data-key": title }, element("h3", title), ...children);
const quoted = (summary, text) => text && folded(summary, element("pre", { tabindex: 0 }, text));
const json = (value) => value && Object.keys(value).length > 0 && JSON.stringify(value, null, 2);

function stacksText(stacks) {
  const lines = (stacks ?? []).flatMap((stack) => [
    stack.title +
      (stack.count > 1 ? ` (${stack.count} alike)` : "") +
      stack.jobs.map((job) => `, job ${job.id} (${job.name})`).join("") +
      (stack.waits_on ? `, waits on ${stack.waits_on}` : ""),
    ...stack.frames.map((it) => `  ${it.own ? ">" : " "} ${it.file}:${it.line} in ${it.function}`),
  ]);
  return lines.join("\n");
}

function heal(it) {
  const cut = it.cut.map((job) =>
    element("li", `${job.started ? "Cut" : "Stranded"}: job ${job.id}${job.name && ` (${job.name})`} of ${job.queue}`),
  );
  if (it.more_cut) cut.push(element("li", `${counted(it.more_cut, "job")} that the replica did not name`));
  if (it.cut.some((job) => !job.certain)) cut.push(element("li.soft", "By its last answer: some may have ended after that."));
  return element(
    "li",
    element("time", moment(it.started_at)),
    element(
      "div",
      element("p", element("b", `${it.method} of ${it.replica}`), `, by ${it.by}: `, element("b", it.outcome ?? "under way")),
      it.ending && element("p.soft", it.ending),
      cut.length > 0 ? element("ul.jobs-cut", cut) : it.more_cut === 0 && element("p.soft", "It held no job."),
    ),
  );
}

function evidence({ evidence: { stacks, logs, health, ...rest }, heals }) {
  return [
    quoted("The stacks when it fired", stacksText(stacks)),
    quoted("The log when it fired", logs),
    quoted("The health answer when it fired", json(health)),
    ...heals.flatMap((it) => [
      quoted(`The stacks before the ${it.method} at ${moment(it.started_at)}`, stacksText(it.stacks)),
      quoted(`The log before the ${it.method} at ${moment(it.started_at)}`, it.logs),
    ]),
    quoted("The alert's other facts", json(rest)),
  ].filter(Boolean);
}

export function incidentPage(view) {
  const back = element("p", element("a", { href: "./" }, "← All incidents and replicas"));
  if (!view.incident) {
    const why = "No stored incident has this id. It may be older than the history that is kept, or be another watchdog's.";
    return [back, element("h2", "Not found"), element("p", why)];
  }
  const { story, evidence: { line, waits_on }, heals, timeline, ...incident } = view.incident;
  const open = view.cards.flatMap((it) => it.members).find((it) => it.alert.id === incident.id);
  const steps = timeline.map((it) => element("li", element("time", moment(it.at)), element("p", it.text)));
  const saved = evidence(view.incident);
  return [
    back,
    element("div", element(`h2.${story.severity}`, story.title), ending(story)),
    element("p.soft", `${story.severity}, from ${moment(story.began_at)}, for ${span(story.lasted_s)}`),
    open && part("Now", facts(open.alert, view)),
    part(
      "What happened",
      element("p", element("span.soft", `The alert at ${moment(incident.opened_at)}: `), incident.text),
      line && element("p", "Stuck at ", element("code", line), waits_on && `, waiting on ${waits_on}`),
    ),
    part("What was done", element("p", story.done ?? "No heal was made."), story.done && element("ol.steps", heals.map(heal))),
    incident.resolved_at && part("How it ended", element("p", element("span.soft", `At ${moment(incident.resolved_at)}: `), incident.ending)),
    part("Step by step", element("ol.steps", steps)),
    saved.length > 0 && part("Evidence", saved),
  ];
}
