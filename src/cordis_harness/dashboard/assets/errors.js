// The error tree: kind, then plugin, then method, then its latest traces.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, duration, link, share, targetName, time } from "./format.js";
import { badge, card, empty, leftOut, steady, table } from "./parts.js";
import { cause, traceLink } from "./waterfall.js";

const GROUPS = {
  calls: { title: "Calls of methods", levels: ["kind", "plugin", "method"] },
  runs: {
    title: "Pipeline runs",
    note: "The call that failed a run is counted under its own method.",
    levels: ["kind", "plugin"],
  },
  refusals: { title: "Requests that reached no method", levels: ["kind"] },
};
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
  auth_required: "The user has not connected an account",
  not_found: "No such method or path",
  parse_error: "The body was not JSON",
  invalid_request: "The request was malformed",
};

export const errors = {
  title: "Errors",
  icon: "M12 4 3 20h18zM12 10v4M12 17v.1",
  hasRange: true,
  load: ({ range, query }) => get("errors", { range, plugin: query.plugin, method: query.method }),

  render({ query }, groups) {
    const all = h("a", { href: link("errors") }, "Show all errors");
    const cards = Object.entries(GROUPS)
      .filter(([name]) => groups[name].leaves.length)
      .map(([name, about]) => group(about, groups[name]));
    const none = empty(
      "No errors in this time range",
      "Errors that a fallback covers show here too.",
    );
    return [
      query.plugin && h("p.tools", h("strong", `Only ${targetName(query)}`), all),
      cards.length ? cards : h(".card", none),
    ];
  },
};

/** A share of errors, which leads to them. `query` names the plugin, and perhaps the method. */
export function errorShare({ errors, calls }, query) {
  const text = share(errors, calls);
  return errors ? h("a.text-bad", { href: link("errors", query) }, text) : text;
}

function group({ title, note, levels }, { counts, leaves, left_out }) {
  return card(
    title,
    h("span.total", outcomes([{ counts }])),
    note && h("p.lead", note),
    h(".tree", branches(leaves, levels, sum(leaves), true)),
    leftOut(left_out, "rarer ones are left out."),
  );
}

function sum(leaves, statuses = Object.keys(OUTCOMES)) {
  return leaves
    .flatMap((leaf) => statuses.map((status) => leaf.counts[status] ?? 0))
    .reduce((a, b) => a + b, 0);
}

function outcomes(leaves) {
  return Object.entries(OUTCOMES)
    .filter(([status]) => sum(leaves, [status]))
    .map(([status, text]) => `${count(sum(leaves, [status]))} ${text}`)
    .join(", ");
}

function branches(leaves, [level, ...deeper], whole, isTop) {
  const groups = [...Map.groupBy(leaves, (leaf) => leaf[level])].sort(
    (a, b) => sum(b[1]) - sum(a[1]),
  );
  return groups.map(([name, own], index) =>
    h(
      "details",
      { "data-key": name, open: isTop ? index === 0 : groups.length === 1 },
      h("summary", summary(name, own, whole, isTop && MEANINGS[name])),
      deeper.length ? branches(own, deeper, whole) : samples(own[0].traces),
    ),
  );
}

function summary(name, leaves, whole, meaning) {
  const segment = (status) =>
    sum(leaves, [status]) > 0 &&
    h("i", {
      class: status === "error" ? "bad" : "warn",
      style: { width: `${(100 * sum(leaves, [status])) / whole}%` },
    });
  return [
    h("span.name", h("span.strong", name), h("span.muted", meaning)),
    h("span.number", outcomes(leaves)),
    h("span.meter", Object.keys(OUTCOMES).map(segment)),
  ];
}

function samples(traces) {
  const row = (trace) => [
    traceLink(trace.trace_id, trace.root_span_id),
    time(trace.time),
    badge(trace.status),
    trace.caller,
    h("span.muted", cause(trace)),
    trace.plugin ? duration(trace.duration_ms) : null,
  ];
  if (!traces.length) return h("p.footnote", "No trace of this is kept.");
  const keys = traces.map((trace) => trace.root_span_id);
  const headings = ["Trace", "Time", "Outcome", "Caller", "Cause", "Took#"];
  return steady(table(headings, traces.map(row), keys));
}
