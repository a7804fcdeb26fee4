// Tools whose definitions have changed, and those that `cordis.lock` withholds.

import { get } from "./api.js";
import { h } from "./dom.js";
import { codes, visible } from "./exact.js";
import { dateTime, link } from "./format.js";
import { badge, card, empty, leftOut } from "./parts.js";

const LINE_TONES = { "+": "good", "-": "bad" };

export const changes = {
  title: "Changes",
  key: "c",
  icon: "M12 4v10M7 9h10M7 19h10",
  alerts: (state) => state.plugins.reduce((sum, plugin) => sum + plugin.withheld, 0),
  load: ({ query }) => get("changes", { plugin: query.plugin }),

  render({ query }, loaded) {
    const all = h("a", { href: link("changes") }, "Show every plugin");
    return [
      query.plugin && h(".tools", h("strong", `Only ${query.plugin}`), all),
      card("Withheld now", null, withheld(loaded)),
      card("History", null, history(loaded)),
    ];
  },
};

function withheld({ is_locked, withheld, withheld_left_out }) {
  const command = () => h("code", "cordis lock");
  if (!is_locked)
    return h("p.lead", "Every change is served at once. To review it first, run ", command(), ".");
  if (!withheld.length) return h("p.lead", "Nothing: all that is offered is in cordis.lock.");
  return [
    h("p.lead", "These differ from cordis.lock. To accept them, run ", command(), "."),
    withheld.map((each, index) => entry(each, index === 0)),
    leftOut(withheld_left_out, "more are left out; `cordis lock --check` prints them all."),
  ];
}

function history({ history, history_left_out }) {
  if (!history.length)
    return empty("No tool has changed", "A plugin's first contract is no change.");
  return [
    history.map((each) => entry(each)),
    leftOut(history_left_out, "more are left out; the log tells of each, as does an audit log."),
  ];
}

function entry({ plugin, time, change: { tool, kind, fields, lines, is_partial } }, open) {
  const name = tool === null ? `The instructions of ${plugin}` : `${plugin}/${tool}`;
  const isFolder = lines.length > 0 || is_partial;
  const title = h(
    isFolder ? "summary" : "p",
    h("strong", visible(name)),
    badge(kind),
    tool !== null && h("span.muted", fields.join(", ")),
    time && h("span.muted.when", dateTime(time)),
  );
  const line = (text) => h("span", { class: LINE_TONES[text[0]] }, text, "\n");
  return h(
    isFolder ? "details.change" : ".change",
    { "data-key": `${name} ${time}`, open },
    title,
    lines.length > 0 && h("pre.difference", lines.map(line)),
    codes(lines.filter((text) => LINE_TONES[text[0]]).join("\n")),
    is_partial && h("p.notice.warn", "The difference is too long to show whole."),
  );
}
