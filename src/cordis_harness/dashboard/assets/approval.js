// What a run waits for, and the decision on it.

import { h, once } from "./dom.js";
import { codes, json, visible } from "./exact.js";
import { count, plural } from "./format.js";
import { KEEPS_DIGITS, asText, pretty } from "./json.js";
import { card, field, terms } from "./parts.js";

const LONG = 500; // characters
const MOST_ROWS = 200; // past it, the fields are one JSON text

/** `act(action, body)` gives the function that sends a decision. */
export function approval({ id, calls, context, user }, draft, act, redraw) {
  if (!KEEPS_DIGITS)
    return h("p.notice.bad", "This browser rounds long numbers. Decide in a newer one.");
  const reason = draft.typed.get("reason") ?? "";
  const decide = (action, body) => () =>
    draft.send(act(action, { approval_id: id, ...body }), redraw);
  const oninput = (event) => {
    draft.typed.set("reason", event.target.value);
    redraw();
  };
  const all = calls.length > 1 ? ` all ${count(calls.length)}` : "";
  return card(
    `${plural(calls.length, "call")} to approve`,
    null,
    h(
      ".approval",
      once(draft.key, () => [
        terms({ "For the user": user != null && visible(asText(user)) }),
        calls.map(call),
        Object.keys(context).length > 0 && h("section", h("h3", "Context"), values(context)),
      ]),
      field(
        "Reason, if you reject it",
        h("input", { value: reason, oninput, maxlength: 1000, autocomplete: "off" }),
        "The caller is told.",
      ),
      h(
        ".actions",
        draft.button(`Approve${all}`, { action: decide("approve") }),
        draft.button(`Reject${all}`, {
          action: decide("reject", { reason: reason.trim() || null }),
          look: "danger",
        }),
      ),
    ),
  );
}

function call({ target, node, params }) {
  return h(
    "section",
    h("h3", visible(target), node && h("span.muted", " in the node ", visible(node))),
    Object.keys(params).length ? values(params) : h("p.muted", "It has no params."),
  );
}

/** Nothing is cut or folded. */
function values(fields) {
  const { length } = Object.keys(fields);
  return [
    length > MOST_ROWS
      ? [h("small.text-warn", plural(length, "field")), json(fields)]
      : h("dl.values", rows(fields)),
    codes(pretty(fields)),
  ];
}

/** Long values come last, so that none pushes a short one out of sight. */
function rows(fields) {
  const sized = Object.entries(fields).map(([name, value]) => {
    const { length } = typeof value === "string" ? value : pretty(value);
    return { name, value, size: length > LONG ? length : 0 };
  });
  const row = ({ name, value, size }) => [
    h("dt", json(name), size > 0 && h("small.text-warn", `${count(size)} characters`)),
    h("dd", json(value)),
  ];
  return sized.toSorted((a, b) => a.size - b.size).map(row);
}
