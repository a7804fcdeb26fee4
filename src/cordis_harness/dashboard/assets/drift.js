// The methods whose answers differ from their output schema, and how.

import { get } from "./api.js";
import { h } from "./dom.js";
import { visible } from "./exact.js";
import { count, dateTime, link, plural, targetName } from "./format.js";
import { badge, card, empty, leftOut, steady, table } from "./parts.js";
import { traceLink } from "./waterfall.js";

const TREATMENTS = {
  warn: ["fallback", "passed on"],
  reject: ["error", "rejected"],
  quarantine: ["error", "quarantines the plugin"],
};

export const drift = {
  title: "Drift",
  icon: "M4 9h16M4 15h16M15 4 9 20",
  load: () => get("drift"),

  render(page, { methods, left_out }) {
    if (!methods.length)
      return h(
        ".card",
        empty(
          "No answer has differed from its schema since the gateway started",
          "One that does shows here, even if a retry or a fallback hides it.",
        ),
      );
    const byName = methods.toSorted((a, b) => targetName(a).localeCompare(targetName(b)));
    return [byName.map(differences), leftOut(left_out, "that differed longer ago are left out.")];
  },
};

function differences(target) {
  const { plugin, method, violations, imported, on_violation, differences } = target;
  const row = ({ reason, count: times, time, trace_id }) => [
    h("code", visible(reason)),
    count(times),
    dateTime(time),
    traceLink(trace_id),
  ];
  const schema = imported ? "imported schema" : "contract";
  return card(
    targetName(target),
    h(
      ".tools",
      h("span.muted", `${plural(violations, "answer")} since the gateway started`),
      on_violation && badge(...TREATMENTS[on_violation]),
      h("a", { href: link("plugins", { name: plugin, method }) }, `See its ${schema}`),
    ),
    steady(table(["Latest differences", "Times#", "Last seen", "Trace"], differences.map(row))),
  );
}
