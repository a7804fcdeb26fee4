import { get } from "./api.js";
import { concerns } from "./concerns.js";
import { h } from "./dom.js";
import { count, duration, link, plural, share } from "./format.js";
import { graph } from "./graph.js";
import { heatmap, legend } from "./heatmap.js";
import { Search, bars, card, empty } from "./parts.js";

const search = new Search();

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
    const tools = h(".tools", legend(), search.box("Filter methods", refresh));
    const runs =
      pipeline && h("a", { href: link("pipelines", { id: pipeline.id }) }, "See its runs");
    return [
      tiles(traffic.total, traffic.refused),
      concerns(state, traffic),
      card("P95 latency", tools, latency(traffic, state)),
      pipeline && card(`Pipeline ${pipeline.id}`, runs, graph(pipeline)),
    ];
  },
};

function tiles({ calls, errors, fallbacks, p95_ms, cells }, refused) {
  const tile = (label, value, note, field, tone) =>
    h(
      ".card.tile",
      h("h2", label),
      h("p", h("strong", value), h("span.muted", note)),
      bars(cells, field, tone),
    );
  return h(
    ".tiles",
    tile("Calls", count(calls), refused > 0 && `and ${count(refused)} refused`, "calls", "accent"),
    tile("P95 latency", duration(p95_ms), null, "p95_ms", "accent"),
    tile("Errors", share(errors, calls), plural(errors, "call"), "errors", "bad"),
    tile("Fallbacks", share(fallbacks, calls), plural(fallbacks, "call"), "fallbacks", "warn"),
  );
}

function latency({ window, methods, left_out }, state) {
  if (methods.length) {
    const note = `These are the most failing, the slowest and the busiest. Filter to find any of the other ${count(left_out)}.`;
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
