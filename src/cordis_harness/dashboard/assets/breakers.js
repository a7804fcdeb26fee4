import { h } from "./dom.js";
import { count, link, words } from "./format.js";
import { badge, card, empty, table, tone } from "./parts.js";

const trippedCount = ({ tripped_count }) => tripped_count.open + tripped_count.half_open;

export const breakers = {
  title: "Breakers",
  icon: "M13 3 5 14h6l-1 7 8-11h-6z",
  alerts: (state) => state.plugins.reduce((sum, plugin) => sum + plugin.tripped_count.open, 0),

  render({ state: { plugins } }) {
    const states = h(
      ".tools",
      ["closed", "half_open", "open"].map((state) => badge(state)),
    );
    return [
      card("Tripped circuits", null, keys(plugins)),
      card("Every method", states, plugins.length ? matrix(plugins) : empty("No plugins yet")),
    ];
  },
};

const pluginLink = (name) => h("a", { href: link("plugins", { name, tab: "policy" }) }, name);

function matrix(plugins) {
  const figure = (n, kind) => h("span", { class: n ? `strong text-${kind}` : "muted" }, count(n));
  const row = (plugin) => [
    pluginLink(plugin.name),
    badge(plugin.circuit),
    methods(plugin),
    figure(plugin.tripped_count.open, "bad"),
    figure(plugin.tripped_count.half_open, "warn"),
  ];
  return table(
    ["Plugin", "Worst circuit", "Methods", "Open keys#", "Half open#"],
    plugins.map(row),
  );
}

function methods({ method_circuits, method_count }) {
  const chip = ({ method, state }) =>
    h("span.chip", { class: tone(state) }, method, state !== "closed" && h("small", words(state)));
  const more = method_count - method_circuits.length;
  const note = method_count ? more > 0 && `and ${count(more)} more` : "no contract yet";
  return h(".chips", method_circuits.map(chip), h("span.muted", note));
}

function keys(plugins) {
  const meaning = {
    open: "Calls are refused until the cooldown ends",
    half_open: "The next call is the probe",
  };
  const rows = plugins.flatMap((plugin) =>
    plugin.tripped.map(({ method, key, state }) => [
      h("code.strong", key),
      badge(state),
      pluginLink(plugin.name),
      method ?? h("span.muted", "all, on this replica"),
      h("span.muted", method ? meaning[state] : "The replica cannot be reached"),
    ]),
  );
  if (!rows.length)
    return empty("Every circuit is closed", "A key that keeps failing will show here.");
  const more = plugins.reduce((sum, plugin) => sum + trippedCount(plugin), 0) - rows.length;
  return [
    table(["Key", "State", "Plugin", "Method", "Effect"], rows),
    more > 0 && h("p.footnote", `And ${count(more)} more.`),
  ];
}
