// The error tree: kind, then plugin, then method, then its latest traces.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, duration, link, time } from "./format.js";
import { badge, card, empty, table } from "./parts.js";

const LEVELS = ["kind", "plugin", "method"];
const OUTCOMES = { error: "failed", fallback: "fell back", success: "passed on" };
const MEANINGS = {
  timeout: "The deadline passed",
  unavailable: "No replica could be reached",
  circuit_open: "Refused by an open breaker",
  plugin_error: "The plugin answered with an error",
  contract_violation: "The answer broke the output schema",
  invalid_params: "The input broke the input schema",
  missing_context: "A required context field was missing",
  overloaded: "A queue was full",
  rate_limited: "A rate limit was reached",
  degraded: "Diverted from a slow replica",
  unauthenticated: "No key, or an unknown one",
  forbidden: "The key may not do this",
  not_found: "No such method or path",
};

export const errors = {
  title: "Errors",
  icon: "M12 4 3 20h18zM12 10v4M12 17v.1",
  hasRange: true,
  load: ({ range }) => get("errors", { range }),

  render(page, { leaves, left_out }) {
    const content = leaves.length
      ? h(".tree", branches(leaves, 0, sum(leaves)))
      : empty("No errors in this time range", "Errors that a fallback covers show here too.");
    const note = left_out > 0 && h("p.footnote", `${count(left_out)} rarer ones are left out.`);
    return card("By kind, plugin and method", null, content, note);
  },
};

function sum(leaves, statuses = Object.keys(OUTCOMES)) {
  return leaves
    .flatMap((leaf) => statuses.map((status) => leaf.counts[status] ?? 0))
    .reduce((a, b) => a + b, 0);
}

function branches(leaves, depth, whole) {
  const groups = [...Map.groupBy(leaves, (leaf) => leaf[LEVELS[depth]])].sort(
    (a, b) => sum(b[1]) - sum(a[1]),
  );
  return groups.map(([name, own], index) => {
    if (!name)
      return h(".leaf", { "data-key": "/" }, summary("Turned away before any plugin", own, whole));
    const below =
      depth + 1 < LEVELS.length ? branches(own, depth + 1, whole) : samples(own[0].traces);
    const open = depth ? groups.length === 1 : index === 0;
    return h(
      "details",
      { "data-key": name, open },
      h("summary", summary(name, own, whole, !depth && MEANINGS[name])),
      below,
    );
  });
}

function summary(name, leaves, whole, meaning) {
  const parts = Object.entries(OUTCOMES).map(([status, text]) => ({
    status,
    text,
    n: sum(leaves, [status]),
  }));
  const segment = ({ status, n }) =>
    h("i", {
      class: status === "error" ? "bad" : "warn",
      style: { width: `${(100 * n) / whole}%` },
    });
  const seen = parts.filter(({ n }) => n);
  return [
    h("span.name", h("span.strong", name), h("span.muted", meaning)),
    h("span.number", seen.map(({ n, text }) => `${count(n)} ${text}`).join(", ")),
    h("span.meter", seen.map(segment)),
  ];
}

function samples(traces) {
  const row = (trace) => [
    time(trace.time),
    h(
      "a",
      { href: link("traces", { id: trace.root_span_id }) },
      h("code", trace.trace_id.slice(0, 12)),
    ),
    badge(trace.status),
    trace.caller,
    h("span.muted", cause(trace)),
    duration(trace.duration_ms),
  ];
  if (!traces.length) return h("p.footnote", "No trace of this is kept.");
  return table(["Time", "Trace", "Outcome", "Caller", "Cause", "Took#"], traces.map(row));
}

export function cause({ fallback, kind, reason, code }) {
  if (fallback) return `${kind}, answered by the fallback “${fallback}”`;
  return reason ?? (kind && (code ? `${kind}, code ${code}` : kind));
}
