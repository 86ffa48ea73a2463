// What holds now: the modes in force, and the open alerts.
import { element, folded } from "./dom.js";
import { link } from "./incidents.js";
import { before, listed, moment, span } from "./words.js";

export function modes(view) {
  const at = (seconds) => moment(before(view, view.age_s + seconds));
  return view.modes.map((it) => {
    const split = view.modes.some((other) => other !== it && other.services.some((name) => it.services.includes(name)));
    const names = split || it.obstacle ? it.replicas : it.services;
    const scope = view.modes.length > 1 || it.obstacle ? ` for ${listed(names, 4)}` : "";
    let origin = it.who ? `set by ${it.who} at ${at(it.set_age_s)}` : `from the ${it.source}`;
    if (it.left_s) origin += `, until ${at(-it.left_s)} and then ${it.then}`;
    if (it.why) origin += `. Reason: ${it.why}`;
    if (!it.obstacle) return element("p", "Mode ", element("b", it.mode), `${scope}, ${origin}.`);
    const instead = `${scope}, and not ${it.mode}: ${it.obstacle}. The mode ${it.mode} is ${origin}.`;
    return element("p", "Mode in force ", element("b.warning", it.in_force), instead);
  });
}

/** An open alert's facts, and the time when they were last seen if that is not now. */
export function facts(alert, view) {
  const { text, command, line, text_age_s } = alert;
  const asOf = text_age_s > 3 * view.interval_s ? `As of ${moment(before(view, view.age_s + text_age_s))}: ` : "";
  return [
    element("p", asOf + (command && text.endsWith(command) ? text.slice(0, -command.length) : text)),
    command && element("code.command", command),
    line && !text.includes(line) && element("p.soft", "When it fired, it stood at ", element("code", line)),
  ];
}

function card({ title, severity, members }, view) {
  const [{ alert }] = members;
  const open_s = Math.max(...members.map((it) => it.alert.open_s));
  const each = members.map((it) => element("li", { "data-key": it.alert.id }, link(it.alert.id, it.title), facts(it.alert, view)));
  const names = members.map((it) => it.alert.replica).filter(Boolean);
  return element(
    `article.alert.${severity}`, { "data-key": members.length > 1 ? alert.kind : alert.id },
    element("h3", members.length > 1 ? title : link(alert.id, title)),
    element("small", `${severity}, for ${span(open_s)}`),
    members.length > 1
      ? [element("p", listed(names, 6)), element("p.soft", `The first: ${alert.text}`), folded("Each of them", element("ul", each))]
      : facts(alert, view),
  );
}

export function alerts(view) {
  return [
    ...view.cards.map((it) => card(it, view)),
    ...view.receivers.map((it) =>
      element(
        "article.alert.warning", { "data-key": it.name },
        element("h3", "Not all alerts arrive"),
        element("small", `${it.waiting} waiting`),
        element("p", `They are not all taken by ${it.label}: ${it.problem}`),
        element("code.command", `${view.cli} alerts test`),
      ),
    ),
  ];
}
