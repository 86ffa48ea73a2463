// The written list of incidents, and the line under the headline that sums it up.
import { element, folded } from "./dom.js";
import { before, counted, listed, moment, span } from "./words.js";

const UNFOLDED = 8;
const PERIODS = { 900: "15 minutes", 3600: "hour", 86400: "day", 604800: "week" };

export const link = (id, text) => element("a", { href: `?incident=${encodeURIComponent(id)}` }, text);
export const ending = (story) => element(`span.end.${story.resolved_at ? "over" : story.severity}`, story.end);

function entry(story) {
  const { id, title, members, line } = story;
  return element(
    `li.entry.${story.severity}`, { "data-key": `${id} ${Boolean(members)}` },
    element("div.when", element("time", moment(story.began_at)), element("span", `for ${span(story.lasted_s)}`)),
    element(
      "div",
      element("h3", members ? title : link(id, title)),
      ending(story),
      story.what && element("p.soft", `The alert said: ${story.what}`),
      line && element("p.soft", "Stuck at ", element("code", line)),
      story.done && element("p", [story.done, story.cut].filter(Boolean).join(" ")),
      members && folded("Each of them", element("ol", members.map(entry))),
    ),
  );
}

export function incidentList(view) {
  const gaps = view.unwatched.map((it) => `for ${span(it.lasted_s)} from ${moment(before(view, it.from_s))}`);
  const unwatched = gaps.length > 0 && element("p.soft.gaps", `Nothing was recorded ${listed(gaps.reverse(), 3)}.`);
  if (!view.incidents?.length) return [element("p.soft", recap(view)), unwatched];
  const [first, older] = [view.incidents.slice(0, UNFOLDED), view.incidents.slice(UNFOLDED)];
  const rest = older.length > 0 && folded(`${older.length} older`, element("ol", older.map(entry)));
  return [element("div.group", element("ol", first.map(entry)), rest), unwatched];
}

export function recap(view) {
  if (!view.incidents) return "The history cannot be read.";
  const all = view.incidents.flatMap((it) => it.members ?? [it]);
  const critical = all.filter((it) => it.severity === "critical").length;
  const partly = view.window_s - view.watched_s > 3 * view.interval_s + 5;
  return (
    `${all.length ? counted(all.length, "incident") : "No incident"} in the last ${PERIODS[view.window_s]}` +
    (critical ? `, ${critical} critical.` : ".") +
    (partly ? ` The history covers ${span(Math.max(0, view.watched_s))} of that time.` : "")
  );
}
