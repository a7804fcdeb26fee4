// A trace as the audit log has it. The search goes back through the log in steps.

import { get } from "./api.js";
import { h } from "./dom.js";
import { dateTime, duration, targetName, words } from "./format.js";
import { badge, empty, leftOut, table } from "./parts.js";

const STEP_TIMEOUT_MS = 120_000;
let current = null;

export const isTraceId = (text) => /^[0-9a-f]{32}$/i.test(text);

/** Starts a search when first shown. It stops once it is no longer on the page. */
export function audited(id, redraw) {
  if (current?.id !== id || !document.getElementById("audited")) {
    current = { id, records: [], count: 0, unreadable: 0, isDone: false };
    search(current, redraw);
  }
  return h("", { id: "audited", "data-key": id }, findings(current));
}

async function search(found, redraw) {
  const isWanted = () => current === found && document.getElementById("audited");
  try {
    let before = null;
    do {
      const query = { id: found.id.toLowerCase(), before };
      const step = await get("audited", query, { timeoutMs: STEP_TIMEOUT_MS });
      found.records.unshift(...step.records);
      found.count += step.count;
      found.unreadable += step.unreadable;
      found.enabled = step.enabled;
      before = found.count && !step.count ? null : step.next;
      found.isDone = before === null;
      if (isWanted()) redraw();
    } while (!found.isDone && isWanted());
  } catch (error) {
    found.error = error;
    if (isWanted()) redraw();
  }
}

function findings({ records, count, unreadable, enabled, isDone, error }) {
  return [
    error && h("p.notice.bad", `The audit log could not be searched: ${error.message}`),
    records.length > 0 && [
      h("p.lead", "This trace is no longer in memory. These are its records in the audit log."),
      table(["Record", "Outcome", "Started", "Caller", "Attempts#", "Took#"], records.map(row)),
    ],
    leftOut(count - records.length, "more are left out; `cordis audit query` prints them all."),
    !isDone && !error && empty("Searching the audit log…"),
    isDone && !count && nothing(enabled),
    leftOut(unreadable, "of the log's files could not be read to the end."),
  ];
}

function row(record) {
  const target = targetName({ plugin: record.capability_id, method: record.method });
  const kind = [words(record.action_type), record.node_id].filter(Boolean).join(" ");
  const causes = [record.error, record.maybe_executed && "may have run"].filter(Boolean);
  return [
    [h("strong", target), " ", h("span.muted", kind)],
    [badge(record.status), " ", h("span.muted", causes.join(", "))],
    dateTime(record.start_time),
    record.caller,
    record.attempts ?? 0,
    duration(record.duration_ms),
  ];
}

function nothing(enabled) {
  return empty(
    "This trace is no longer kept, or is not of this gateway",
    enabled
      ? "It is not in the audit log, which only counts requests with no valid key and floods of refusals."
      : "There is no audit log to search.",
  );
}
