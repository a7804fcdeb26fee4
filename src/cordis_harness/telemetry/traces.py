"""A bounded memory of recent traces, in which rare ones outlive common ones."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Any

from cordis_runtime.call_record import CallRecord

MAX_RECENT = 200
MAX_SPANS = 200  # of one trace
_MAX_PER_GROUP = 8
_MAX_GROUPS = 300
_MAX_UNFINISHED = 10_000

Trace = tuple[CallRecord, ...]  # in the order of ending, so the root is last


class Traces:
    def __init__(self) -> None:
        self.recent: deque[Trace] = deque(maxlen=MAX_RECENT)
        self._groups: OrderedDict[tuple[str, ...], deque[Trace]] = OrderedDict()
        self._descendants: OrderedDict[Any, list[CallRecord]] = OrderedDict()  # by running span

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

    def _hold(self, parent_span_id: str | None, records: Trace) -> None:
        held = self._descendants.setdefault(parent_span_id, [])
        if len(held) + len(records) < MAX_SPANS:
            held += records
        elif len(held) < MAX_SPANS + _MAX_PER_GROUP and (records[-1].kind or not held):
            held.append(records[-1])  # a little room is left for what went wrong
        if len(self._descendants) > _MAX_UNFINISHED:
            self._descendants.popitem(last=False)

    def runs_of(self, pipeline: str) -> list[Trace]:
        return list(reversed(self._groups.get(("run", pipeline), ())))

    def with_error(self, kind: str, plugin: str, method: str) -> list[Trace]:
        return list(reversed(self._groups.get(("error", kind, plugin, method), ())))

    def __iter__(self) -> Iterator[Trace]:
        """Some come more than once."""
        yield from self.recent
        for group in self._groups.values():
            yield from group

    def _keep(self, group: tuple[str, ...], trace: Trace) -> None:
        if group not in self._groups:
            self._groups[group] = deque(maxlen=_MAX_PER_GROUP)
        self._groups[group].append(trace)
        self._groups.move_to_end(group)
        if len(self._groups) > _MAX_GROUPS:
            self._groups.popitem(last=False)
