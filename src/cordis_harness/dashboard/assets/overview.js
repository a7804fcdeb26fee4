import { get } from "./api.js";
import { h } from "./dom.js";
import { count, duration, link, plural, share } from "./format.js";
import { graph } from "./graph.js";
import { heatmap, legend } from "./heatmap.js";
import { badge, card, empty, searchBox } from "./parts.js";

const MOST_CONCERNS = 6;
const search = { text: "" };

export const overview = {
  title: "Overview",
  icon: "M4 4h6v7H4zM14 4h6v4h-6zM14 12h6v8h-6zM4 15h6v5H4z",
  hasRange: true,

  load({ range, state }) {
    const busiest = state.pipelines.toSorted((a, b) => b.runs - a.runs)[0];
    return Promise.all([
      get("traffic", { range, search: search.text }),
      busiest && get("pipeline", { range, id: busiest.id }),
    ]);
  },

  render({ state, refresh }, [traffic, pipeline]) {
    const tools = h(".tools", legend(), searchBox("Filter methods", search, refresh));
    const runs =
      pipeline && h("a", { href: link("pipelines", { id: pipeline.id }) }, "See its runs");
    return [
      tiles(traffic.total),
      concerns(state),
      card("P95 latency", tools, latency(traffic, state)),
      pipeline && card(`Pipeline ${pipeline.id}`, runs, graph(pipeline)),
    ];
  },
};

function tiles({ calls, errors, fallbacks, p95_ms, cells }) {
  const tile = (label, value, note, field, tone) =>
    h(
      ".card.tile",
      h("h2", label),
      h("p", h("strong", value), h("span.muted", note)),
      bars(cells, field, tone),
    );
  return h(
    ".tiles",
    tile("Calls", count(calls), null, "calls", "accent"),
    tile("P95 latency", duration(p95_ms), null, "p95_ms", "accent"),
    tile("Errors", share(errors, calls), plural(errors, "call"), "errors", "bad"),
    tile("Fallbacks", share(fallbacks, calls), plural(fallbacks, "call"), "fallbacks", "warn"),
  );
}

function bars(cells, field, tone) {
  const values = cells.map((cell) => cell?.[field] ?? 0);
  const most = Math.max(...values);
  const bar = (value) =>
    h("i", { class: !value && "none", style: { height: `${value && (100 * value) / most}%` } });
  return h(".bars", { class: tone, "aria-hidden": "true" }, values.map(bar));
}

function concerns({ plugins, unready }) {
  const concern = (state, href, subject, detail) =>
    h("li", badge(state), h("a", { href }, subject), h("span.muted", detail));
  const all = plugins.flatMap(({ name, status, reason, circuit, tripped }) => [
    status !== "READY" && concern(status, link("plugins", { name }), name, reason),
    circuit !== "closed" &&
      concern(
        circuit,
        link("breakers"),
        name,
        `Circuit for ${tripped.map(({ key }) => key).join(", ")}`,
      ),
  ]);
  const own = unready.map((reason) =>
    h("li", badge("error", "not ready"), h("strong", "Gateway"), h("span.muted", reason)),
  );
  const found = [...own, ...all.filter(Boolean)];
  const more =
    found.length > MOST_CONCERNS && h("li.muted", `and ${found.length - MOST_CONCERNS} more`);
  const fine = h(
    "li",
    badge("READY", "all clear"),
    h("span.muted", `${plural(plugins.length, "plugin")} ready, no circuit open`),
  );
  const items = found.length ? [found.slice(0, MOST_CONCERNS), more] : fine;
  return (
    plugins.length + found.length > 0 &&
    h("ul.card.concerns", { "aria-label": "What needs attention", "data-key": "concerns" }, items)
  );
}

function latency({ window, methods, left_out }, state) {
  if (methods.length) {
    const note = `These are the busiest. Filter to find any of the other ${count(left_out)}.`;
    return [heatmap(window, methods), left_out > 0 && h("p.footnote", note)];
  }
  if (search.text)
    return empty("No method matches", "Only methods that were called in this time range are here.");
  if (!state.plugins.length)
    return empty(
      "No plugins yet",
      "Add one under ",
      h("code", "plugins:"),
      " and reload the gateway.",
    );
  return empty(
    "No calls in this time range",
    h("a", { href: link("call") }, "Try a call"),
    ", and it will show here.",
  );
}
