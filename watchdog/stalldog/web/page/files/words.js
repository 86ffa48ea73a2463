// Numbers and times for people. Each time is in the browser's zone, and names it.

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function listed(names, most) {
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
}

export function span(seconds) {
  const whole = Math.round(seconds);
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m${two(whole % 60)}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h${two((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 86400)}d${two((whole % 86400) / 3600)}h`;
}

const DAY = { month: "short", day: "numeric" };
const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const ZONE = { timeZoneName: "short" };
const format = (options) => {
  const made = new Intl.DateTimeFormat([], options);
  return (time) => made.format(new Date(time));
};

export const day = format(DAY);
export const minute = format(MINUTE);
export const moment = format({ ...DAY, ...MINUTE, second: "2-digit", ...ZONE });
export const zone = () => new Intl.DateTimeFormat([], ZONE).formatToParts().find((it) => it.type === "timeZoneName").value;

/** The time that is so many seconds before the view was made. */
export const before = (view, seconds) => 1000 * (view.unix_s - seconds);
