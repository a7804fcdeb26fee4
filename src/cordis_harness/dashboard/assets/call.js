// The form to try a call. It is a real one, with every policy and its own audit record.

import { get, parseExactly, send } from "./api.js";
import { fieldTable } from "./contract.js";
import { h, island } from "./dom.js";
import { duration, link, pretty, targetName } from "./format.js";
import { badge, empty, field, form, json, select } from "./parts.js";

const BLANKS = { string: "", integer: 0, number: 0, boolean: false, array: [], object: {} };

export const call = {
  title: "Try a call",
  icon: "M7 4v16l13-8z",
  render: ({ query, state }) =>
    island(JSON.stringify([query, state.plugins.some((p) => p.method_count)]), () => page(query)),
};

async function page(query) {
  const targets = await get("targets");
  if (!targets.length)
    return h(".card", empty("Nothing can be called yet", "No plugin has given a contract."));
  const first = Math.max(
    0,
    targets.findIndex((t) => t.plugin === query.plugin && t.method === query.method),
  );
  const params = h("textarea", { rows: 9, spellcheck: "false" });
  const context = h("textarea", { rows: 3, spellcheck: "false" });
  const about = h("");
  const outcome = h(".outcome", { role: "status" });
  let target;

  async function choose(index) {
    const { plugin, method } = (target = targets[index]);
    const terms = await get("contract", { plugin, method });
    if (target !== targets[index]) return;
    const needed = terms.required_context_fields.map((name) => [
      name.replace(/^user_id_hash$/, "user_id"),
      "",
    ]);
    params.value = pretty(terms.examples[0] ?? blank(terms.input_schema));
    context.value = pretty(Object.fromEntries(needed));
    const caution =
      !terms.idempotent && h("p.notice.warn", "This is a real call, and it may change something.");
    about.replaceChildren(
      h("", h("p.description", terms.description), fieldTable(terms.input_schema), caution),
    );
    outcome.replaceChildren(empty("The answer will show here", "Press Ctrl+Enter to send."));
  }

  async function submit() {
    const { plugin, method } = target;
    const body = {
      plugin,
      method,
      params: parsed("Params", params),
      context: parsed("Context", context),
    };
    return answer(await send("POST", "v1/plugins/call", JSON.stringify(body)));
  }

  await choose(first);
  const options = targets.map((each, index) => [
    index,
    targetName(each) + (each.kind === "pipeline" ? " (pipeline)" : ""),
  ]);
  const inputs = [
    field("Method", select(options, first, choose)),
    about,
    field("Params", params),
    field("Context", context),
  ];
  const sender = form(submit, outcome, inputs, h(".actions", h("button.primary", "Send")));
  return h(".split", h(".card.padded", sender), h(".card.padded", outcome));
}

function blank({ properties = {}, required = [] }) {
  const value = (schema = {}) =>
    schema.default ?? schema.examples?.[0] ?? schema.enum?.[0] ?? BLANKS[schema.type] ?? null;
  return Object.fromEntries(required.map((name) => [name, value(properties[name])]));
}

function parsed(label, { value }) {
  try {
    return parseExactly(value.trim() || "{}");
  } catch (error) {
    throw new Error(`${label} is not JSON: ${error.message}`);
  }
}

function answer({ status, body }) {
  const { meta, error } = body;
  const trace =
    "attempts" in meta && h("a", { href: link("traces", { id: meta.trace_id }) }, "See its trace");
  const took = meta.duration_ms != null && ` in ${duration(meta.duration_ms)}`;
  return h(
    "",
    h(".tools", badge(meta.status), h("span.muted", `HTTP ${status}`, took), trace),
    error &&
      h(
        "p.notice.bad",
        error.message,
        error.data?.suggestion && h("small", `Suggestion: ${error.data.suggestion}`),
      ),
    json(body),
  );
}
