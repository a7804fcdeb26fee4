import { get } from "./api.js";
import { h } from "./dom.js";
import { cause } from "./errors.js";
import { duration, link, targetName, time } from "./format.js";
import { badge, card, empty, searchBox, table } from "./parts.js";
import { waterfall } from "./waterfall.js";

const search = { text: "" };
let held = {};

/** By the id of the trace or of its root span. It stays on show after the gateway forgets it. */
export async function traceById(id) {
  if (held.id !== id) held = { id, spans: await get("trace", { id }) };
  return held.spans;
}

export const traces = {
  title: "Traces",
  icon: "M3 5h10M7 10h11M10 15h6M14 20h7",

  load({ query }) {
    return query.id ? traceById(query.id) : get("traces", { search: search.text });
  },

  render({ query, refresh }, loaded) {
    if (query.id) return trace(loaded);
    const nothing = search.text ? "No recent trace matches" : "No calls yet";
    const content = loaded.length
      ? list(loaded)
      : empty(nothing, "Only the latest calls and errors are kept. The log has them all.");
    return card("Recent calls", searchBox("Trace id, method or error", search, refresh), content);
  },
};

function list(roots) {
  const row = (root) => [
    time(root.time),
    h("a", { href: link("traces", { id: root.span_id }) }, h("code", root.trace_id.slice(0, 12))),
    targetName(root),
    [badge(root.status), " ", h("span.muted", { title: cause(root) }, root.kind)],
    root.caller,
    root.spans,
    duration(root.duration_ms),
  ];
  return table(["Time", "Trace", "Target", "Outcome", "Caller", "Calls#", "Took#"], roots.map(row));
}

function trace(spans) {
  const back = h("a", { href: link("traces") }, "All recent calls");
  if (!spans)
    return card(
      "Trace",
      back,
      empty("This trace is no longer kept", "The log still has its lines."),
    );
  const { trace_id, time: ended, caller } = spans.at(-1);
  return card(
    `Trace ${trace_id}`,
    back,
    waterfall(spans),
    h("p.footnote", `Ended at ${time(ended)} for ${caller}`),
  );
}
