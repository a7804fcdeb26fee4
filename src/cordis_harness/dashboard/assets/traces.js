import { get } from "./api.js";
import { audited, isTraceId } from "./audited.js";
import { h } from "./dom.js";
import { duration, link, targetName, time } from "./format.js";
import { Search, badge, card, empty, steady, table } from "./parts.js";
import { cause, traceLink, waterfall } from "./waterfall.js";

const search = new Search();
let held = {};

/** `span` tells apart the calls of one trace. It stays on show after the gateway forgets it. */
export async function traceById(id, span) {
  if (held.id === id && held.span === span && held.spans) return held.spans;
  const spans = await get("trace", { id, span });
  held = { id, span, spans };
  return spans;
}

export const traces = {
  title: "Traces",
  icon: "M3 5h10M7 10h11M10 15h6M14 20h7",

  async load({ query }) {
    if (query.id) return traceById(query.id.toLowerCase(), query.span);
    const { text } = search;
    return { text, roots: await get("traces", { search: text }) };
  },

  render({ query, refresh, redraw }, loaded) {
    if (!query.id) {
      const box = search.box("Trace id, method, node or error", refresh);
      return card("Recent calls", box, found(loaded, redraw));
    }
    const back = h("a", { href: link("traces") }, "All recent calls");
    return card(
      `Trace ${query.id}`,
      back,
      loaded ? waterfall(loaded) : forgotten(query.id, redraw),
    );
  },
};

function found({ text, roots }, redraw) {
  if (roots.length) return list(roots);
  if (isTraceId(text)) return audited(text, redraw);
  return text
    ? empty("No recent trace matches", "A whole trace id is also looked up in the audit log.")
    : empty("No calls yet");
}

function forgotten(id, redraw) {
  return isTraceId(id) ? audited(id, redraw) : empty("A trace id is 32 hex digits");
}

function list(roots) {
  const row = (root) => [
    traceLink(root.trace_id, root.span_id),
    time(root.time),
    targetName(root) || h("span.muted", "refused"),
    [badge(root.status), " ", h("span.muted", { title: cause(root) }, root.kind)],
    root.caller,
    root.plugin ? root.calls : null,
    root.plugin ? duration(root.duration_ms) : null,
  ];
  const headings = ["Trace", "Time", "Target", "Outcome", "Caller", "Calls#", "Took#"];
  const keys = roots.map((root) => root.span_id);
  return steady(table(headings, roots.map(row), keys));
}
