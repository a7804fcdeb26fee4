// One run: its state, what it waits for, and its answer.

import { answer } from "./answer.js";
import { NeedsKey, Refusal, request, runPath, runReader } from "./api.js";
import { approval } from "./approval.js";
import { h, once } from "./dom.js";
import { escaped, json, visible } from "./exact.js";
import { dateTime, duration, link } from "./format.js";
import { asText } from "./json.js";
import { Draft, badge, card, empty, table, terms } from "./parts.js";
import { traceLink } from "./waterfall.js";

// The kinds of refusal that say that nothing was done.
const DEFINITE = ["invalid_request", "forbidden", "not_found"];
const MAYBE_DONE = "It may have been done: see the run's status.";
const NOUNS = { approve: "approval", reject: "rejection", cancel: "cancellation" };
const DONE = { approve: "approved", reject: "rejected", cancel: "cancelled" };

// Since the link was followed: `{approvalId, read}`. Only the calls that waited then can be
// decided on, so that others never take their place while someone reads or points.
let visit = {};
addEventListener("hashchange", () => {
  visit = {};
});

/** Null if there is no such run. */
export async function loadRun(id) {
  const own = visit;
  try {
    own.read ??= runReader(id);
    const loaded = await own.read();
    own.approvalId ??= loaded.body.run.approval?.id ?? "none";
    return loaded;
  } catch (error) {
    if (error instanceof Refusal && error.data.kind === "not_found") return null;
    throw error;
  }
}

export function renderRun({ state: { viewer, waiting }, refresh, redraw }, loaded) {
  const back = h(
    "span.tools",
    waiting.count > 0 && h("a", { href: link("runs", { status: "waiting" }) }, "Waiting runs"),
    h("a", { href: link("runs") }, "All runs"),
  );
  if (!loaded) return h(".card", empty("There is no such run, or it is no longer kept", back));
  const { run, nodes = run.approval?.nodes, ...rest } = loaded.body;
  const draft = Draft.of("run", run.id, visit.approvalId);
  const act = (action, fields) => async () => {
    const [method, path] = action === "cancel" ? ["DELETE", ""] : ["POST", `/${action}`];
    const options = { body: fields && JSON.stringify(fields) };
    return request(method, runPath(run.id) + path, options)
      .then(({ run: { status } }) => ({ action, status }))
      .catch((error) => ({ action, error }))
      .finally(refresh);
  };
  const stage = `${run.id} ${loaded.stage}`;
  const hasOtherCalls = run.approval && run.approval.id !== visit.approvalId;
  const mayCancel = !run.ended_at && (viewer.operates || viewer.name === run.caller);
  return [
    card(
      escaped(run.target),
      h(".tools", badge(run.status), back),
      h(".facts", facts(run, viewer)),
    ),
    run.approval &&
      (hasOtherCalls ? unseen(run.approval, redraw) : approval(run.approval, draft, act, redraw)),
    h("", { role: "status", "data-key": "said" }, said(draft, hasOtherCalls)),
    run.ended_at && once(`answer ${stage}`, () => card("Answer", null, h(".facts", answer(rest)))),
    nodes && Object.keys(nodes).length > 0 && once(`nodes ${stage}`, () => nodeList(nodes, run)),
    mayCancel &&
      h(
        "details.card.padded",
        { "data-key": "cancel" },
        h("summary", "Cancel this run…"),
        h("p", "It cannot be resumed, and what it has done is not undone."),
        h(
          ".actions",
          draft.button("Cancel the run", {
            action: () => draft.send(act("cancel"), redraw),
            look: "danger",
          }),
        ),
      ),
  ];
}

function facts({ id, status, caller, trace_id, created_at, ended_at, expires_at }, viewer) {
  return terms({
    Caller: visible(caller),
    Started: dateTime(created_at),
    Ended: ended_at && dateTime(ended_at),
    [status === "waiting" ? "Waits until" : "Kept until"]: expires_at && dateTime(expires_at),
    Run: h("code", id),
    Trace: viewer.operates ? traceLink(trace_id) : h("code", trace_id),
  });
}

function unseen({ id }, redraw) {
  const onclick = () => {
    visit.approvalId = id;
    redraw();
  };
  const show = h("button", { onclick }, "Show them");
  return h(".card", { "data-key": "unseen" }, empty("New calls wait for approval", show));
}

function said({ isSending, outcome }, hasOtherCalls) {
  if (isSending) return h("p.muted", "Waiting for the gateway…");
  if (!outcome) return null;
  const { error, action, status } = outcome;
  const notDone = (why) =>
    h("p.notice.bad", `This ${NOUNS[action]} had no effect.`, h("small", why));
  if (error instanceof NeedsKey || DEFINITE.includes(error?.data?.kind))
    return notDone(error.message);
  if (error) return h("p.notice.warn", MAYBE_DONE, h("small", error.message));
  if (action === "cancel" && status !== "cancelled") return notDone("The run had already ended");
  return h("p.notice.good", `You ${DONE[action]} ${hasOtherCalls ? "the earlier calls" : "it"}.`);
}

function nodeList(nodes, run) {
  const row = ([id, { status, duration_ms, reason, error, ...rest }]) => [
    h("strong", id),
    badge(status),
    duration(duration_ms == null ? null : Number(asText(duration_ms))),
    "output" in rest
      ? h("details", h("summary", "Output"), json(rest.output))
      : h("span.muted", visible(error?.message ?? reason ?? "")),
  ];
  return card(
    run.ended_at ? "Nodes" : "Nodes that have ended",
    null,
    h(
      ".nodes",
      table(["Node", "Status", "Took#", ""], Object.entries(nodes).map(row), Object.keys(nodes)),
    ),
  );
}
