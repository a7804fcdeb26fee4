// Usage by caller, and by tool for one of them.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, duration, link, share, targetName } from "./format.js";
import { Search, bars, card, empty, leftOut, table } from "./parts.js";

const FIGURES = ["Calls#", "Errors#", "Fallbacks#", "P95#"];
const search = new Search();

export const callers = {
  title: "Callers",
  icon: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM4 21c0-4 4-6 8-6s8 2 8 6",
  hasRange: true,
  load: ({ range, query }) => get("callers", { range, search: search.text, name: query.name }),

  render({ query, refresh }, { callers, left_out }) {
    const nothing = empty("No calls in this time range");
    if (query.name) {
      const back = h("a", { href: link("callers") }, "All callers");
      return [
        card(query.name, back, callers.length ? list(callers) : nothing),
        callers[0]?.tools.length > 0 && card("By tool", null, tools(callers[0])),
      ];
    }
    return card(
      "Usage by caller",
      search.box("Filter callers", refresh),
      callers.length ? list(callers) : search.text ? empty("No caller matches") : nothing,
      leftOut(left_out, "quieter ones are left out. Filter to find them."),
      h("p.footnote", "A pipeline's run is one call. Refused requests reached no method."),
    );
  },
};

function figures({ calls, errors, fallbacks, p95_ms }) {
  const part = (n, tone) =>
    h("span", { class: n ? `text-${tone}` : "muted" }, n ? `${count(n)} (${share(n, calls)})` : 0);
  return [count(calls), part(errors, "bad"), part(fallbacks, "warn"), duration(p95_ms)];
}

function list(all) {
  const row = (caller) => [
    h("a.strong", { href: link("callers", { name: caller.name }) }, caller.name),
    bars(caller.cells, "calls", "accent"),
    count(caller.tool_count),
    ...figures(caller),
    count(caller.refused),
  ];
  const keys = all.map(({ name }) => name);
  return table(["Caller", "Over time", "Tools#", ...FIGURES, "Refused#"], all.map(row), keys);
}

function tools({ tools, tool_count }) {
  const row = (tool) => [h("strong", targetName(tool)), ...figures(tool)];
  return [
    table(["Tool", ...FIGURES], tools.map(row), tools.map(targetName)),
    leftOut(tool_count - tools.length, "quieter ones are left out."),
  ];
}
