"""Finds records, oldest first, without holding the log in memory."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from cordis_harness.audit.checkpoints import MARK
from cordis_harness.audit.segments import UNREADABLE, Advance, Segment, segments_in
from cordis_protocol import json_codec
from cordis_protocol.findings import Finding


def find_records(
    directory: Path,
    wanted: Mapping[str, str],
    since: datetime | None,
    until: datetime | None,
    on_damage: Callable[[Finding], None],
    advance: Advance = lambda size: None,
) -> Iterator[dict[str, Any]]:
    """The records whose fields equal `wanted`, and that started in [`since`, `until`)."""
    needles = [json_codec.encode({name: value})[1:-1] for name, value in wanted.items()]
    shows_checkpoints = wanted.get("action_type") == "checkpoint"
    segments = segments_in(directory)
    for segment, following in itertools.zip_longest(segments, segments[1:]):
        try:
            if since and following and _was_opened_before(following, since):
                advance(segment.path.stat().st_size)
                continue
            for number, line in enumerate(segment.lines(advance), 1):
                # A line with no end is still being written.
                if not all(map(line.__contains__, needles)) or not line.endswith(b"\n"):
                    continue
                if MARK in line and not shows_checkpoints:
                    continue
                try:
                    record = json_codec.decode_trusted(line)
                    started = datetime.fromisoformat(record["start_time"])
                    is_timely = not (since and started < since) and not (until and started >= until)
                except (ValueError, KeyError, TypeError, RecursionError):
                    on_damage(Finding("this is not a record", segment.path, number))
                    continue
                if is_timely and wanted.items() <= record.items():
                    yield record
        except UNREADABLE as error:
            on_damage(Finding(f"it cannot be read to its end: {error}", segment.path))


def _was_opened_before(segment: Segment, moment: datetime) -> bool:
    try:
        opening = segment.opening()
        return opening is not None and opening.time < moment
    except (*UNREADABLE, TypeError):
        return False
