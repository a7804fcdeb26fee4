// One run: its state, what it waits for, and its answer.

import { answer } from "./answer.js";
import { NoAnswer, Refusal, getRun, request, runPath } from "./api.js";
import { approval } from "./approval.js";
import { h } from "./dom.js";
import { json, visible } from "./exact.js";
import { dateTime, duration, link } from "./format.js";
import { asText } from "./json.js";
import { Draft, badge, card, empty, table, terms } from "./parts.js";
import { traceLink } from "./waterfall.js";

// Since the link was followed: `{approvalId, body}`. Only the calls that waited then can be decided
// on, so that others never take their place while someone reads or points.
let visit = {};
addEventListener("hashchange", () => {
  visit = {};
});

/** Null if there is no such run. What can no longer change is fetched once. */
export async function loadRun(id) {
  const own = visit;
  if (own.body === null || own.body?.run.ended_at) return own.body;
  own.body = await getRun(id).catch((error) => {
    if (error instanceof Refusal && error.data.kind === "not_found") return null;
    throw error;
  });
  own.approvalId ??= own.body?.run.approval?.id ?? "none";
  return own.body;
}

export function renderRun({ state: { viewer }, refresh, redraw }, body) {
  const back = h("a", { href: link("runs") }, "All runs");
  if (!body) return h(".card", empty("There is no such run, or it is no longer kept", back));
  const { run, nodes = run.approval?.nodes, ...rest } = body;
  const draft = Draft.of("run", run.id, visit.approvalId);
  const act = (action, fields) => async () => {
    const [method, path] = action ? ["POST", `/${action}`] : ["DELETE", ""];
    const options = { body: fields && JSON.stringify(fields) };
    const after = await request(method, runPath(run.id) + path, options).finally(refresh);
    return { action, status: after.run.status };
  };
  const mayCancel = !run.ended_at && (viewer.operates || viewer.name === run.caller);
  return [
    card(run.target, h(".tools", badge(run.status), back), h(".facts", facts(run, viewer))),
    run.approval &&
      (run.approval.id === visit.approvalId
        ? approval(run.approval, draft, act, redraw)
        : unseen(run.approval, redraw)),
    h("", { role: "status", "data-key": "said" }, said(draft)),
    run.ended_at && card("Answer", null, h(".facts", answer(rest))),
    nodes && Object.keys(nodes).length > 0 && nodeList(nodes, run),
    mayCancel &&
      h(
        "details.card.padded",
        { "data-key": "cancel" },
        h("summary", "Cancel this run…"),
        h("p", "It cannot be resumed, and what it has done is not undone."),
        h(
          ".actions",
          draft.button("Cancel the run", {
            action: () => draft.send(act(), redraw),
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

function said({ isSending, outcome }) {
  if (isSending) return h("p.muted", "Waiting for the gateway…");
  if (!outcome) return null;
  const { error, action, status } = outcome;
  if (error instanceof NoAnswer)
    return h("p.notice.warn", `${error.message} It may have been done: see the run's status.`);
  if (error) return h("p.notice.bad", error.message);
  if (!action && status !== "cancelled") return h("p.notice.warn", "The run had already ended.");
  const done = { approve: "You approved it.", reject: "You rejected it." };
  return h("p.notice.good", done[action] ?? "You cancelled it.");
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
