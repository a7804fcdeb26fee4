// The calls of one trace on a common time line, each under the call that made it.

import { h } from "./dom.js";
import { cause } from "./errors.js";
import { duration, plural, targetName } from "./format.js";
import { badge, tone } from "./parts.js";

export function waterfall(spans) {
  const root = spans.at(-1);
  const children = Map.groupBy(spans.slice(0, -1), (span) => span.parent_span_id);
  const percent = (ms) => `${(100 * Math.max(ms, 0)) / (root.duration_ms || 1)}%`;

  function rows(span, depth, parent) {
    const own = (children.get(span.span_id) ?? []).toSorted((a, b) => a.start_ms - b.start_ms);
    const uncalled = Object.entries(span.nodes ?? {}).filter(
      ([id]) => !own.some(({ node }) => node === id),
    );
    const asNode = parent?.nodes?.[span.node];
    const notes = [
      cause(span),
      span.status === "error" && asNode === "fallback" && "covered by the node's fallback",
      span.attempts > 1 && plural(span.attempts, "attempt"),
    ];
    const style = { "margin-left": percent(span.start_ms), width: percent(span.duration_ms) };
    const bar = h("i", { style, class: span.status === "success" ? "accent" : tone(span.status) });
    const label = asNode ? [span.node, h("span.muted", targetName(span))] : targetName(span);
    return [
      row(
        depth,
        label,
        span.status,
        bar,
        duration(span.duration_ms),
        notes.filter(Boolean).join("; "),
      ),
      own.map((child) => rows(child, depth + 1, span)),
      uncalled.map(([id, status]) => row(depth + 1, id, status, null, "–")),
    ];
  }

  const ticks = [0, 0.25, 0.5, 0.75].map((part) => h("span", duration(part * root.duration_ms)));
  const head = h(
    ".row.head",
    h("span", "Call"),
    h("span", "Outcome"),
    h(".ticks", ticks),
    h("span.number", "Took"),
  );
  return h(".scroll", h(".waterfall", head, rows(root, 0)));
}

function row(depth, label, status, bar, took, note) {
  return h(
    ".row",
    { style: { "--depth": depth } },
    h("span.name", label),
    h("span", badge(status)),
    h(".track", bar),
    h("span.number", took),
    note ? h("small.note", note) : null,
  );
}
