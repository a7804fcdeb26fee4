// Numbers, times and links, as text.

const NONE = "–";
const plain = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

export const count = (n) => (n < 100_000 ? plain : compact).format(n);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const time = (moment) => clock.format(new Date(moment));
export const dateTime = (moment) => `${calendar.format(new Date(moment))} ${time(moment)}`;
export const words = (name) => name.toLowerCase().replaceAll("_", " ");
export const cpu = (percent) => (percent == null ? NONE : `${Math.round(percent)}%`);
export const targetName = ({ plugin, method }) =>
  !method || plugin === method ? plugin : `${plugin}/${method}`;

export function duration(ms) {
  if (ms == null) return NONE;
  if (ms >= 999.5) return `${Number((ms / 1000).toFixed(ms < 10_000 ? 2 : 1))} s`;
  return `${Number(ms.toFixed(ms < 1 ? 2 : ms < 10 ? 1 : 0))} ms`;
}

export function share(part, whole) {
  if (!whole) return NONE;
  const percent = (100 * part) / whole;
  return part && percent < 0.1 ? "<0.1%" : `${Number(percent.toFixed(1))}%`;
}

export function memory(mb) {
  if (mb == null) return NONE;
  return mb < 1024 ? `${Math.round(mb)} MB` : `${(mb / 1024).toFixed(1)} GB`;
}

/** The sum of a field over the items that have it, or null if none does. */
export function total(items, field) {
  const known = items.filter((item) => item[field] != null);
  return known.length ? known.reduce((sum, item) => sum + item[field], 0) : null;
}

export const queryString = (query) =>
  String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)));

export function link(view, query = {}) {
  const given = queryString(query);
  return given ? `#/${view}?${given}` : `#/${view}`;
}
