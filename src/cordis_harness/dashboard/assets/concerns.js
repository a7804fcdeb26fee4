// What needs attention: all that is wrong now, and all that went wrong in the time range.

import { h } from "./dom.js";
import { count, link, plural, share, targetName } from "./format.js";
import { badge } from "./parts.js";

const MOST_UNFOLDED = 6;

export function concerns(state, traffic) {
  const found = [
    state.unready.map((reason) => concern("error", "not ready", null, "Gateway", reason)),
    state.plugins.filter(({ status }) => status !== "READY").map(unwell),
    state.pipelines.filter(({ faults }) => faults.length).map(rejected),
    state.plugins.filter(({ circuit }) => circuit !== "closed").map(tripped),
    traffic.failing.map(failing),
    traffic.drifting.map(drifting),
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
  return concern(circuit, undefined, link("breakers"), name, detail);
}
