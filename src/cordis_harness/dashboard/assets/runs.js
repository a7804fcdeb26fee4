// Stored runs. A decision is made on a run's own page, where no row can move under the pointer.

import { request } from "./api.js";
import { h } from "./dom.js";
import { visible } from "./exact.js";
import { dateTime, link, queryString } from "./format.js";
import { badge, card, empty, steady, table, tabs } from "./parts.js";
import { loadRun, renderRun } from "./run.js";

const STATUSES = ["Waiting", "Running", "Succeeded", "Failed", "Cancelled"];

const waitingCount = ({ count, has_more }) => (has_more ? `${count}+` : count);

export const runs = {
  title: "Runs",
  key: "r",
  icon: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM8 12l3 3 5-6",
  isForApprovers: true,
  alerts: (state) => waitingCount(state.waiting),

  load: ({ query: { id, status, before } }) =>
    id ? loadRun(id) : request("GET", `v1/runs?${queryString({ status, before })}`),

  render(page, loaded) {
    const { id, status } = page.query;
    if (id) return renderRun(page, loaded);
    const tab = (text, name) => [text, link("runs", { status: name }), name === status];
    const count = waitingCount(page.state.waiting);
    const counted = (text) => (text === "Waiting" && count ? `${text} (${count})` : text);
    return [
      tabs("Status", [tab("All"), ...STATUSES.map((s) => tab(counted(s), s.toLowerCase()))]),
      card("Stored runs", null, list(loaded, page.query)),
    ];
  },
};

function list({ runs, next }, { status, before }) {
  const row = (run) => [
    h("a.strong", { href: link("runs", { id: run.id }) }, visible(run.target)),
    badge(run.status),
    visible(run.caller),
    dateTime(run.created_at),
    h("code", `…${run.id.slice(-8)}`),
  ];
  const turn = (text, to) =>
    h("a", { href: link("runs", { status, before: to }), "data-key": text }, text);
  const headings = ["Target", "Status", "Caller", "Started", "Run"];
  const keys = runs.map((run) => run.id);
  return steady([
    runs.length ? table(headings, runs.map(row), keys) : nothing(status, before),
    (before || next) &&
      h("p.footnote.tools", before && turn("Newest"), next && turn("Older", next)),
  ]);
}

function nothing(status, before) {
  if (before) return empty("There are no older ones");
  if (status === "waiting") return empty("Nothing waits for approval");
  return empty(
    status ? `No ${status} runs` : "No runs yet",
    "A call is stored as a run if it needs approval, has an Idempotency-Key, or is sent with Prefer: respond-async.",
  );
}
