// The calls of one trace on a common time line, each under the call that made it.

import { h } from "./dom.js";
import { dateTime, duration, link, plural, targetName } from "./format.js";
import { badge, tone } from "./parts.js";

const NO_CALL = "It made no call, or did so before the run was resumed";

export const traceLink = (id, span) =>
  h("a.trace", { href: link("traces", { id, span }) }, h("code", id.slice(0, 12)));

export function cause({ fallback, kind, reason, code }) {
  if (fallback) return `${kind}, answered by the fallback “${fallback}”`;
  return reason ?? (kind && (code ? `${kind}, code ${code}` : kind));
}

const callsIn = (spans) => spans.reduce((sum, span) => sum + (span.calls ?? 1), 0);
const startOf = (spans) => Math.min(...spans.map((span) => span.start_ms));
const endOf = (spans) => Math.max(...spans.map((span) => span.start_ms + span.duration_ms));

export function waterfall(spans) {
  const root = spans.at(-1);
  const inOrder = spans.slice(0, -1).sort((a, b) => a.start_ms - b.start_ms);
  const children = Map.groupBy(inOrder, (span) => span.parent_span_id);
  const percent = (ms) => `${(100 * Math.max(ms, 0)) / (root.duration_ms || 1)}%`;

  /** Its bar reaches over all of `own`. */
  function row(tag, depth, label, status, own, notes) {
    const took = own.length ? endOf(own) - startOf(own) : null;
    const style = { "margin-left": percent(startOf(own)), width: percent(took) };
    const bar = h("i", { style, class: status === "success" ? "accent" : tone(status) });
    const note = notes.filter(Boolean).join("; ");
    return h(
      `${tag}.row`,
      { style: { "--depth": depth } },
      h("span.name", label),
      h("span", badge(status)),
      h(".track", own.length > 0 && bar),
      h("span.number", duration(took)),
      note ? h("small.note", note) : null,
    );
  }

  function call(
    span,
    depth,
    label = targetName(span) || "No method was reached",
    status = span.status,
  ) {
    const own = children.get(span.span_id) ?? [];
    const notes = [
      span.calls && `${plural(span.calls, "call")} like this, as one bar`,
      cause(span),
      span.status === "error" && status === "fallback" && "covered by the node's fallback",
      span.attempts > 1 && plural(span.attempts, "attempt"),
    ];
    const below = span.nodes
      ? nodes(
          span.nodes,
          Map.groupBy(own, ({ node }) => node),
          depth + 1,
          span.status === "waiting" ? "waiting" : "cancelled",
        )
      : own.map((child) => call(child, depth + 1));
    return [row("", depth, label, status, [span], notes), below];
  }

  /** One row for each node, with the status that the reply gave it. */
  function nodes(statuses, byNode, depth, unfinished) {
    return [...new Set([...byNode.keys(), ...Object.keys(statuses)])].map((id) => {
      const [own = [], status = unfinished] = [byNode.get(id), statuses[id]];
      if (!own.length) return row("", depth, id, status, own, [status !== "skipped" && NO_CALL]);
      const label = [id, h("span.muted", targetName(own[0]))];
      if (own.length === 1) return call(own[0], depth, label, status);
      const failed = own.filter((span) => span.status === "error");
      const notes = [
        plural(callsIn(own), "call"),
        failed.length && `${callsIn(failed)} failed: ${cause(failed[0])}`,
      ];
      return h(
        "details",
        { "data-key": `${own[0].parent_span_id} ${id}` },
        row("summary", depth, label, status, own, notes),
        own.map((span) => call(span, depth + 1)),
      );
    });
  }

  const ticks = [0, 0.25, 0.5, 0.75].map((part) => h("span", duration(part * root.duration_ms)));
  const head = h(
    ".row.head",
    h("span", "Call"),
    h("span", "Outcome"),
    h(".ticks", root.duration_ms > 0 && ticks),
    h("span.number", "Took"),
  );
  const caller = root.caller ?? "someone who was not let in";
  return [
    h(".scroll", h(".waterfall", head, call(root, 0))),
    h(
      "p.footnote",
      `${root.status === "waiting" ? "Began to wait" : "Ended"} ${dateTime(root.time)} for ${caller} · trace `,
      h("code", root.trace_id),
    ),
  ];
}
