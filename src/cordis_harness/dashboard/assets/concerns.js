// What needs attention: all that is wrong now, and all that went wrong in the time range.

import { h } from "./dom.js";
import { visible } from "./exact.js";
import { count, link, plural, share, targetName } from "./format.js";
import { badge } from "./parts.js";

const MOST_UNFOLDED = 6;
const MOST_NAMED = 5;
const FEWEST_REFUSED = 10; // a page that asks for a key has been refused once

export function concerns(state, traffic) {
  const found = [
    state.unready.map((reason) => concern("error", "not ready", null, "Gateway", reason)),
    waiting(state.waiting),
    state.plugins.filter(({ status }) => status !== "READY").map(unwell),
    state.pipelines.filter(({ faults }) => faults.length).map(rejected),
    state.plugins.filter((plugin) => plugin.withheld).map(withheld),
    state.plugins.filter(({ circuit }) => circuit !== "closed").map(tripped),
    traffic.failing.map(failing),
    refused(traffic),
    traffic.drifting.map(drifting),
    traffic.changed.map(changed),
  ].flat();
  if (!found.length && !state.plugins.length) return null;
  const fine = `${plural(state.plugins.length, "plugin")} ready, no circuit open, and nothing fails or falls back in 1% of its calls`;
  const rest = found.slice(MOST_UNFOLDED);
  const unlisted = traffic.failing_left_out;
  return h(
    "section.card.concerns",
    { "aria-label": "What needs attention", "data-key": "concerns" },
    h(
      "ul",
      found.length
        ? found.slice(0, MOST_UNFOLDED)
        : concern("READY", "all clear", null, null, fine),
    ),
    rest.length > 0 &&
      h(
        "details",
        h("summary", `and ${count(rest.length + unlisted)} more`),
        h(
          "ul",
          rest,
          unlisted > 0 && concern("error", "failing", link("errors"), `${count(unlisted)} others`),
        ),
      ),
  );
}

function concern(state, text, href, subject, detail) {
  return h(
    "li",
    { "data-key": `${text ?? state} ${href}` },
    badge(state, text),
    subject && h(href ? "a" : "strong", { href }, subject),
    h("span.muted", detail),
  );
}

const unwell = ({ name, status, reason }) =>
  concern(status, undefined, link("plugins", { name }), name, reason);

const rejected = ({ id, faults }) =>
  concern("REJECTED", "rejected", link("pipelines", { id }), id, faults[0]);

const drifting = (target) =>
  concern(
    "DEGRADED",
    "drifts",
    link("drift"),
    targetName(target),
    "Its answers differ from its schema",
  );

const withheld = ({ name, withheld }) =>
  concern(
    "DEGRADED",
    "withheld",
    link("changes", { plugin: name }),
    name,
    `${plural(withheld, "definition")} not in cordis.lock`,
  );

const changed = (plugin) =>
  concern("DEGRADED", "changed", link("changes", { plugin }), plugin, "Its tools have changed");

function waiting({ count: found, has_more, targets, problem }) {
  if (problem) return concern("error", "unknown", link("runs"), "Approvals", problem);
  if (!found) return [];
  const subject = `${has_more ? "Over " : ""}${plural(found, "run")} to approve`;
  const names = targets.slice(0, MOST_NAMED).join(", ") + (targets[MOST_NAMED] ? " and more" : "");
  return concern("waiting", undefined, link("runs", { status: "waiting" }), subject, names);
}

function refused({ refused, total }) {
  const all = refused + total.calls;
  if (refused < Math.max(FEWEST_REFUSED, all / 100)) return [];
  const detail = `${share(refused, all)} reached no method`;
  return concern("DEGRADED", "refused", link("errors"), plural(refused, "request"), detail);
}

function failing({ plugin, method, calls, errors, fallbacks }) {
  const shares = [
    errors && `${share(errors, calls)} failed`,
    fallbacks && `${share(fallbacks, calls)} fell back`,
  ];
  const detail = `${shares.filter(Boolean).join(" and ")}, of ${plural(calls, "call")}`;
  const [state, text] = errors ? ["error", "failing"] : ["fallback", "falls back"];
  const target = { plugin, method };
  return concern(state, text, link("errors", target), targetName(target), detail);
}

function tripped({ name, circuit, tripped_keys, tripped_count }) {
  const more = tripped_count.open + tripped_count.half_open - tripped_keys.length;
  const detail = `Circuit for ${tripped_keys.join(", ")}${more ? ` and ${count(more)} more` : ""}`;
  return concern(circuit, undefined, link("breakers"), name, visible(detail));
}
