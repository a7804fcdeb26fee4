import { contract } from "./contract.js";
import { h } from "./dom.js";
import { link, plural } from "./format.js";
import { badge, card, empty, table, tabs, tone } from "./parts.js";
import { policy } from "./policy.js";
import { usage } from "./usage.js";

const named = (state, query) => state.plugins.find(({ name }) => name === query.name);
const tabOf = (query) => (query.tab === "policy" ? policy : contract);

export const plugins = {
  title: "Plugins",
  icon: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  alerts: (state) => state.plugins.filter((plugin) => tone(plugin.status) === "bad").length,

  load: ({ state, query }) => named(state, query) && tabOf(query).load(query),

  render(page, loaded) {
    const { state, query } = page;
    if (!query.name) return card("All plugins", null, list(state.plugins));
    const plugin = named(state, query);
    const back = h("a", { href: link("plugins") }, "All plugins");
    return plugin
      ? details(page, plugin, loaded, back)
      : h(".card", empty(`There is no plugin ${query.name}`, back));
  },
};

function list(all) {
  if (!all.length)
    return empty(
      "No plugins yet",
      "Add one under ",
      h("code", "plugins:"),
      " and reload the gateway.",
    );
  const figures = usage(all.flatMap((plugin) => plugin.replicas));
  const row = ({
    name,
    status,
    reason,
    protocol,
    version,
    replicas,
    method_count,
    in_flight,
    queued,
  }) => [
    [h("a.strong", { href: link("plugins", { name }) }, name), " ", h("span.muted", version)],
    [badge(status), " ", h("span.muted", reason)],
    protocol,
    method_count,
    `${replicas.filter((replica) => tone(replica.status) !== "bad").length}/${replicas.length}`,
    in_flight,
    queued,
    ...figures.map((figure) => figure.of(replicas)),
  ];
  const headings = [
    "Plugin",
    "Status",
    "Protocol",
    "Methods#",
    "Replicas#",
    "Running#",
    "Queued#",
    ...figures.map(({ label }) => `${label}#`),
  ];
  return table(
    headings,
    all.map(row),
    all.map(({ name }) => name),
  );
}

function details(page, plugin, loaded, back) {
  const { query } = page;
  const { name, status, reason, protocol, version, replicas, withheld } = plugin;
  const editing = query.tab === "policy";
  const figures = usage(replicas);
  const replicaRow = (replica) => [
    h("code", replica.address),
    [badge(replica.status), " ", h("span.muted", replica.reason !== reason && replica.reason)],
    replica.in_flight,
    ...figures.map((figure) => figure.of([replica])),
  ];
  const headings = ["Replica", "Status", "Running#", ...figures.map(({ label }) => `${label}#`)];
  return [
    card(
      name,
      h(
        ".tools",
        h("span.muted", [protocol, version].filter(Boolean).join(" · ")),
        badge(status),
        back,
      ),
      reason ? h("p.notice", { class: tone(status) }, reason) : null,
      withheld > 0 &&
        h(
          "p.notice.warn",
          `${plural(withheld, "definition")} withheld by cordis.lock. `,
          h("a", { href: link("changes", { plugin: name }) }, "See what differs"),
        ),
      replicas.length > 0 && table(headings, replicas.map(replicaRow)),
    ),
    tabs("Plugin", [
      ["Contract", link("plugins", { name, method: query.method }), !editing],
      ["Policy", link("plugins", { name, method: query.method, tab: "policy" }), editing],
    ]),
    h(".card", { "data-key": "tab" }, tabOf(query).render(page, plugin, loaded)),
  ];
}
