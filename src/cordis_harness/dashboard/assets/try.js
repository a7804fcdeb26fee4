// The form for trying a call, on both pages. It is a real call, with every policy and its audit record.

import { NoAnswer, post } from "./api.js";
import { h } from "./dom.js";
import { duration } from "./format.js";
import { asText, pretty } from "./json.js";
import { currentKey } from "./keys.js";
import { Draft, badge, empty, field, json } from "./parts.js";
import { fieldTable, sample, source } from "./schema.js";

/**
 * `tool` has: id, description, idempotent; its `input` and `output` schemas and their `root`;
 * an `example` of params, if any; the `context` fields that it needs; the `path` to post to,
 * and the `names` that select it in the body. `traceLink(id)` is optional.
 */
export function tryForm(tool, redraw, traceLink) {
  const draft = Draft.of("call", tool.id);
  const params = draft.typed.get("params") ?? pretty(tool.example ?? sample(tool.input, tool.root));
  const context =
    draft.typed.get("context") ??
    pretty(Object.fromEntries(tool.context.map((name) => [name, ""])));
  const body = bodyText(tool.names, params, context);

  async function send() {
    requireJson("Params", params);
    requireJson("Context", context);
    return post(tool.path, body);
  }

  const area = (name, rows, text) => h("textarea", { name, rows, spellcheck: "false" }, text);
  const needs = tool.context.length > 0 && `It needs ${tool.context.join(", ")}.`;
  const form = draft.form(
    send,
    redraw,
    h(
      "",
      h("p.description", tool.description),
      fieldTable(tool.input, tool.root),
      !tool.idempotent && h("p.notice.warn", "This is a real call, and it may change something."),
    ),
    field("Params", area("params", 7, params)),
    field("Context", area("context", 3, context), needs),
    h(".actions", draft.button("Send")),
  );
  return h(
    ".split.try",
    { "data-key": tool.id },
    h(".card.padded", form),
    h(
      ".card.padded.answer",
      h(".outcome", { role: "status" }, outcome(draft, traceLink)),
      h("details", h("summary", "As a curl command"), h("pre", curl(tool.path, body))),
      source("Input schema", tool.input),
      source("Output schema", tool.output),
    ),
  );
}

/** As typed, so that nothing is rounded or reordered on the way. */
function bodyText(names, params, context) {
  const fields = [
    ...Object.entries(names).map(([name, value]) => [name, JSON.stringify(value)]),
    ["params", params.trim() || "{}"],
    ["context", context.trim() || "{}"],
  ];
  return `{${fields.map(([name, text]) => `"${name}": ${text}`).join(", ")}}`;
}

function requireJson(label, text) {
  try {
    JSON.parse(text.trim() || "{}");
  } catch (error) {
    throw new Error(`${label} is not JSON: ${error.message}`);
  }
}

function curl(path, body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = currentKey() ? ' -H "Authorization: Bearer $CORDIS_API_KEY"' : "";
  return `curl ${quoted(new URL(path, location.href).href)}${key} \\\n  --json ${quoted(body)}`;
}

function outcome({ isSending, outcome }, traceLink) {
  if (isSending) return empty("Waiting for the gateway…");
  if (!outcome) return empty("The answer will show here", "Press Ctrl+Enter to send.");
  if (outcome.error instanceof NoAnswer)
    return h("p.notice.warn", `${outcome.error.message} The call may have run.`);
  return outcome.error ? h("p.notice.bad", outcome.error.message) : answer(outcome, traceLink);
}

function answer({ status, body }, traceLink) {
  const { meta = {}, error } = body ?? {};
  const took = meta.duration_ms != null && ` in ${duration(Number(asText(meta.duration_ms)))}`;
  const { kind, suggestion, maybe_executed } = error?.data ?? {};
  return [
    h(
      ".tools",
      meta.status && badge(meta.status, kind),
      h("span.muted", `HTTP ${status}`, took),
      meta.trace_id && traceLink?.(meta.trace_id),
    ),
    error &&
      h(
        "p.notice.bad",
        error.message,
        suggestion && h("small", `Suggestion: ${suggestion}`),
        maybe_executed && h("small", "The call may have run."),
      ),
    meta.contract_violation && h("p.notice.warn", meta.contract_violation),
    json(body),
  ];
}
