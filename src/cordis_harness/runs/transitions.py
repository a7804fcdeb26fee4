"""The changes to a run's row when it waits, is paused, goes on or ends."""

import time
from typing import Any

import msgspec

from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Delivery, Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.runs.journal import Journal
from cordis_harness.runs.parts import Parts
from cordis_harness.runs.reach import reach_of
from cordis_harness.runs.record import NEVER, Payload, Run, Summary


def running_again(run: Run) -> dict[str, Any]:
    """The changes for a run that waits no longer."""
    return {"status": "running", "expires_at": NEVER, "due_at": run.summary.erase_by}


def suspension(parts: Parts, run: Run, journal: Journal, result: Reply | Failure) -> dict[str, Any]:
    """The changes that put a run aside, with all that it needs to go on."""
    assert run.payload
    journal.note_time()
    is_waiting = bool(journal.pending) and not journal.is_pausing
    payload = Payload(
        request=run.payload.request,
        access_token=run.payload.access_token,
        pipelines=run.payload.pipelines,
        journal=journal.entries,
        first_execution=run.execution + 1,
        pending=journal.pending if is_waiting else [],
        nodes=result.nodes,
    )
    summary = _summary_now(parts, run)
    changes: dict[str, Any] = {"payload": payload, "gateway": None, "summary": summary}
    changes["due_at"] = summary.erase_by
    if is_waiting:
        now, settings = time.time(), parts.settings
        expires_at = min(now + settings.approval_timeout_s, summary.erase_by)
        due_at = now if settings.notify else expires_at
        changes |= {"status": "waiting", "expires_at": expires_at, "due_at": due_at}
    return changes


def ending(
    parts: Parts, run: Run, journal: Journal, result: Reply | Failure, attempts: int
) -> dict[str, Any]:
    now, duration_ms = time.time(), round((time.monotonic() - journal.started) * 1000, 3)
    changes: dict[str, Any] = {"status": "succeeded", "gateway": None, "ended_at": now}
    if isinstance(result, Reply):
        payload = Payload(reply=result, attempts=attempts, duration_ms=duration_ms)
    else:
        result = with_doubt(result, journal)
        payload = Payload(failure=result.stored(), attempts=attempts, duration_ms=duration_ms)
        changes["status"] = "failed"
        if not result.sent:  # nothing has happened, so the request may be tried again
            changes["key"] = None
    expires_at = now + parts.settings.retention_s
    changes["summary"] = _summary_now(parts, run)
    return changes | {"payload": payload, "expires_at": expires_at, "due_at": now}


def _summary_now(parts: Parts, run: Run) -> Summary:
    """A contract that has come since the run began may keep its payloads for less long."""
    summary, index = run.summary, parts.catalog.index
    if not (run.payload and run.payload.request):
        return summary
    try:
        reach = reach_of(index.lookup(run.payload.request.name, GATEWAY), index)
    except Failure:
        return summary
    if any(reach.pipelines.get(name, data) != data for name, data in run.payload.pipelines.items()):
        return summary  # an edited pipeline may reach what this run does not
    return msgspec.structs.replace(
        summary,
        erase_by=min(summary.erase_by, run.created_at + reach.retention_s),
        reaches=sorted({*summary.reaches, *reach.names}),
    )


def with_unstored_end(
    parts: Parts, run: Run, journal: Journal, result: Reply | Failure, attempts: int
) -> Run:
    """Until its end is stored, a crash would have it go on: no failure is safe to repeat."""
    if isinstance(result, Failure):
        result = result.replace(delivery=Delivery.UNKNOWN, retry_after_s=None)
    changes = ending(parts, run, journal, result, attempts)
    return run.replace(**changes | {"summary": run.summary})


def with_doubt(failure: Failure, journal: Journal) -> Failure:
    """Once a run has written, nothing may take it for one that is safe to repeat."""
    if journal.has_written:
        return failure.replace(delivery=Delivery.UNKNOWN, retry_after_s=None)
    return failure
