import { get } from "./api.js";
import { h } from "./dom.js";
import { visible } from "./exact.js";
import { count, link, words } from "./format.js";
import { Search, badge, card, empty, table, tone } from "./parts.js";

const MEANINGS = {
  open: "Calls are refused until the cooldown ends",
  half_open: "The next call is the probe",
};
const search = new Search();

export const breakers = {
  title: "Breakers",
  icon: "M13 3 5 14h6l-1 7 8-11h-6z",
  alerts: (state) => state.plugins.reduce((sum, plugin) => sum + plugin.tripped_count.open, 0),

  load: ({ query }) => get("circuits", { search: search.text, page: query.page }),

  render({ state: { plugins }, refresh }, tripped) {
    const states = h(
      ".tools",
      ["closed", "half_open", "open"].map((state) => badge(state)),
    );
    return [
      card("Tripped circuits", search.box("Key, method or caller", refresh), keys(tripped)),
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

function effect({ method, state, caller }) {
  if (!method) return "The replica cannot be reached";
  return caller ? `${MEANINGS[state]}. Only for ${caller}` : MEANINGS[state];
}

function keys({ circuits, count: found, page, pages }) {
  if (!circuits.length)
    return search.text
      ? empty("No tripped circuit matches")
      : empty("Every circuit is closed", "A key that keeps failing will show here.");
  const row = (circuit) => [
    h("code.strong", visible(circuit.key)),
    badge(circuit.state),
    pluginLink(circuit.plugin),
    circuit.method
      ? h(
          "a",
          { href: link("errors", { plugin: circuit.plugin, method: circuit.method }) },
          circuit.method,
        )
      : h("span.muted", "all, on this replica"),
    h("span.muted", effect(circuit)),
  ];
  const names = circuits.map((c) => JSON.stringify([c.plugin, c.method, c.caller, c.key]));
  const turn = (text, to) =>
    to >= 0 &&
    to < pages &&
    h("a", { href: link("breakers", { page: to }), "data-key": text }, text);
  return [
    table(["Key", "State", "Plugin", "Method", "Effect"], circuits.map(row), names),
    pages > 1 &&
      h(
        "p.footnote.tools",
        h("span", `${count(found)} keys, page ${page + 1} of ${pages}`),
        turn("Previous", page - 1),
        turn("Next", page + 1),
      ),
  ];
}
