"""A bounded memory of recent traces, in which rare ones outlive common ones."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from cordis_harness.core.events import Refused
from cordis_protocol.trace import new_span_id
from cordis_runtime.call_record import CallRecord

MAX_RECENT = 200
MAX_REFUSALS = 2000
MAX_SPANS = 200  # under one call; further ones are folded
MAX_PINNED_SPANS = 20_000
_MAX_PER_GROUP = 8
_MAX_GROUPS = 300
_MAX_UNFINISHED = 10_000

Trace = tuple[CallRecord, ...]  # in the order of ending, so the root is last


class Folded(CallRecord, omit_defaults=True, gc=False):
    """Calls of one node that ended alike, from the start of the first to the end of the last."""

    calls: int = 1


class Traces:
    def __init__(self) -> None:
        self.recent: deque[Trace] = deque(maxlen=MAX_RECENT)
        self._refusals: deque[Trace] = deque(maxlen=MAX_REFUSALS)  # apart, as they cost no key
        self._groups: OrderedDict[tuple[str, ...], deque[Trace]] = OrderedDict()
        self._descendants: OrderedDict[Any, list[CallRecord]] = OrderedDict()  # by running span
        self._pinned: OrderedDict[str, Trace] = OrderedDict()  # by the root's span
        self._pinned_spans = 0

    def add(self, record: CallRecord, is_root: bool, is_run: bool = False) -> None:
        """A call ends after the calls that it made, and hands them on to its own parent."""
        below = self._descendants.pop(record.span_id, None) if self._descendants else None
        trace = (*below, record) if below else (record,)
        if is_run:
            self._keep(("run", record.plugin), trace)
        if not is_root:
            self._hold(record.parent_span_id, trace)
            return
        self.recent.append(trace)
        if below or record.kind:
            for group in {("error", r.kind, r.plugin, r.method) for r in trace if r.kind}:
                self._keep(group, trace)

    def add_refusal(self, refusal: Refused) -> None:
        """As a call with no plugin. Its message is left out, since it may quote the request."""
        kind, caller = refusal.failure.kind, refusal.caller.name if refusal.caller else None
        record = CallRecord(
            "INFO", datetime.now(UTC), "refused", "", "", refusal.trace_id, new_span_id(), None,
            "error", 0, caller, kind=kind,
        )  # fmt: skip
        self._refusals.append((record,))
        self._keep(("error", kind, "", ""), (record,))

    def pin(self, traces: Iterable[Trace]) -> None:
        """Keeps those that someone was shown, so that a link to one outlasts a flood of calls."""
        for trace in traces:
            if (span_id := trace[-1].span_id) not in self._pinned:
                self._pinned[span_id] = trace
                self._pinned_spans += len(trace)
            self._pinned.move_to_end(span_id)
        while self._pinned_spans > MAX_PINNED_SPANS:
            self._pinned_spans -= len(self._pinned.popitem(last=False)[1])

    @property
    def pinned(self) -> Iterable[Trace]:
        return self._pinned.values()

    def runs_of(self, pipeline: str) -> list[Trace]:
        return list(reversed(self._groups.get(("run", pipeline), ())))

    def with_error(self, kind: str, plugin: str, method: str) -> list[Trace]:
        return list(reversed(self._groups.get(("error", kind, plugin, method), ())))

    def __iter__(self) -> Iterator[Trace]:
        """Some come more than once."""
        yield from self.recent
        yield from self._refusals
        for group in self._groups.values():
            yield from group

    def _hold(self, parent_span_id: str | None, records: Trace) -> None:
        held = self._descendants.setdefault(parent_span_id, [])
        if len(held) < MAX_SPANS:
            held += records
        else:
            _fold(held, records[-1])
        if len(self._descendants) > _MAX_UNFINISHED:
            self._descendants.popitem(last=False)

    def _keep(self, group: tuple[str, ...], trace: Trace) -> None:
        if group not in self._groups:
            self._groups[group] = deque(maxlen=_MAX_PER_GROUP)
        self._groups[group].append(trace)
        self._groups.move_to_end(group)
        if len(self._groups) > _MAX_GROUPS:
            self._groups.popitem(last=False)


def _fold(held: list[CallRecord], record: CallRecord) -> None:
    """Every node and every kind of error keeps a place, however many calls came before."""
    for other in reversed(held):
        if type(other) is not Folded:
            break
        if (other.node, other.method, other.kind, other.status) == (
            record.node, record.method, record.kind, record.status,
        ) and other.plugin == record.plugin:  # fmt: skip
            later_ms = (record.time - other.time) / timedelta(milliseconds=1)
            other.duration_ms = max(other.duration_ms + later_ms, record.duration_ms)
            other.time = record.time
            other.calls += 1
            return
    folded = Folded(*msgspec.structs.astuple(record))
    folded.nodes = None  # of a nested run, whose own calls are not kept
    held.append(folded)
