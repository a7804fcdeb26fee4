// The form for trying a call, on both pages. It is a real call, with every policy and its audit record.

import { answer } from "./answer.js";
import { NeedsKey, NoAnswer, post, runReader } from "./api.js";
import { h } from "./dom.js";
import { duration } from "./format.js";
import { asText, pretty } from "./json.js";
import { currentKey } from "./keys.js";
import { Draft, badge, empty, field } from "./parts.js";
import { fieldTable, sample, source } from "./schema.js";

const FOLLOW_MS = 2000;
const FOLLOWING = "The answer will show here. Sending again starts another run.";

/**
 * `tool` has: id, description, idempotent; its `input` and `output` schemas and their `root`;
 * an `example` of params, if any; the `context` fields that it needs; the `path` to post to,
 * and the `names` that select it in the body. `links`, if given, has `trace(id)` and `run(id)`.
 */
export function tryForm(tool, redraw, links) {
  const draft = Draft.of("call", tool.id);
  const params = draft.typed.get("params") ?? pretty(tool.example ?? sample(tool.input, tool.root));
  const context =
    draft.typed.get("context") ??
    pretty(Object.fromEntries(tool.context.map((name) => [name, ""])));
  const body = bodyText(tool.names, params, context);
  follow(draft, redraw);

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
      h(".outcome", { role: "status" }, outcome(draft, links)),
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

function outcome({ isSending, outcome }, links) {
  if (isSending) return empty("Waiting for the gateway…");
  if (!outcome) return empty("The answer will show here", "Press Ctrl+Enter to send.");
  const { error, status, body, lost } = outcome;
  if (error instanceof NoAnswer)
    return h("p.notice.warn", `${error.message} The call may have run.`);
  if (error) return h("p.notice.bad", error.message);
  const { meta = {}, run } = body ?? {};
  const took = meta.duration_ms != null && ` in ${duration(Number(asText(meta.duration_ms)))}`;
  return [
    h(
      ".tools",
      meta.status ? badge(meta.status, body.error?.data?.kind) : run && badge(run.status),
      h("span.muted", run?.ended_at ? "Its run has ended" : [`HTTP ${status}`, took]),
      run && links && h("a", { href: links.run(run.id) }, "See its run"),
      meta.trace_id && links && h("a", { href: links.trace(meta.trace_id) }, "See its trace"),
    ),
    isUnfinished(outcome) &&
      h(
        "p.notice.warn",
        run.status === "waiting" ? "It waits for someone else's approval." : "It is running.",
        h("small", lost ? `Its state cannot be read: ${lost.message}` : FOLLOWING),
      ),
    answer(body),
  ];
}

const isUnfinished = (outcome) => outcome?.status === 202 && !outcome.body.run.ended_at;

/** Reads the state of a call that became a run, for as long as its form is drawn. */
function follow({ outcome }, redraw) {
  if (!isUnfinished(outcome) || outcome.isFollowed) return;
  outcome.isFollowed = true;
  outcome.read ??= runReader(outcome.body.run.id);
  setTimeout(async () => {
    try {
      Object.assign(outcome, { body: (await outcome.read()).body, lost: null });
    } catch (error) {
      outcome.lost = error;
    }
    // Asking again would not change these two.
    const { lost } = outcome;
    outcome.isFollowed = lost instanceof NeedsKey || lost?.data?.kind === "not_found";
    redraw();
  }, FOLLOW_MS);
}
