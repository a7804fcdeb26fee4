"""Finds a trace in the audit log, newest files first, a bounded step at a time."""

import asyncio
import contextlib
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cordis_harness.audit.segments import UNREADABLE, Segment, segments_in
from cordis_harness.core.failure import Failure
from cordis_protocol import json_codec

MAX_RECORDS = 300
STEP_BYTES = 64 * 1024 * 1024  # a step ends with the file in which it passes this
_TRACE_ID = re.compile("[0-9a-f]{32}")
_SHOWN = (
    "seq", "action_type", "status", "caller", "node_id", "capability_id", "method", "start_time",
    "duration_ms", "attempts", "error", "maybe_executed",
)  # fmt: skip


class AuditSearch:
    def __init__(self, directory: Path | None) -> None:
        """`directory` is None if no audit log is written."""
        self._directory = directory
        # One thread, so that searches wait for each other and not for the log's own upkeep.
        self._thread = ThreadPoolExecutor(1, "audit-search")

    async def step(self, trace_id: str, before: int | None) -> dict[str, Any]:
        """Looks in the files that start before the record `before`. `next` continues from there."""
        if not _TRACE_ID.fullmatch(trace_id):
            raise Failure("invalid_request", "A trace id is 32 hex digits")
        if self._directory is None:
            return {"enabled": False, "records": [], "count": 0, "unreadable": 0, "next": None}
        return await asyncio.get_running_loop().run_in_executor(
            self._thread, _step, self._directory, trace_id, before
        )


def _step(directory: Path, trace_id: str, before: int | None) -> dict[str, Any]:
    try:
        segments = [s for s in segments_in(directory) if before is None or s.first_seq < before]
    except OSError as error:
        raise Failure("unavailable", f"The audit log cannot be read: {error.strerror}") from None
    scan, resume_at = _Scan(trace_id), None
    for segment in reversed(segments):
        had = scan.count
        scan.read(segment)
        if had and scan.count == had:  # a run's records may lie in several files, but in a row
            break
        if scan.size >= STEP_BYTES and segment is not segments[0]:
            resume_at = segment.first_seq
            break
    return {
        "enabled": True,
        "records": sorted(scan.records, key=lambda record: record["seq"]),
        "count": scan.count,
        "unreadable": scan.unreadable,
        "next": resume_at,
    }


class _Scan:
    def __init__(self, trace_id: str) -> None:
        self.records: list[dict[str, Any]] = []
        self.count = self.size = self.unreadable = 0
        self._needle = json_codec.encode({"trace_id": trace_id})[1:-1]

    def read(self, segment: Segment) -> None:
        try:
            for block in segment.blocks():
                self.size += len(block)
                for record in self._records_in(block):
                    self._keep(record)
        except UNREADABLE:
            self.unreadable += 1

    def _records_in(self, block: bytes) -> Iterator[dict[str, Any]]:
        # One search of the whole block is far quicker, and holds the interpreter's lock less.
        for line in block.splitlines() if self._needle in block else ():
            if self._needle in line:
                with contextlib.suppress(ValueError):  # it is still being written
                    yield json_codec.decode_trusted(line)

    def _keep(self, record: dict[str, Any]) -> None:
        """Past the bound, what went wrong and how the run ended still have room."""
        self.count += 1
        is_routine = record.get("status") == "SUCCESS" and record.get("action_type") == "node"
        if len(self.records) < (MAX_RECORDS // 2 if is_routine else MAX_RECORDS):
            self.records.append({name: record.get(name) for name in _SHOWN})
