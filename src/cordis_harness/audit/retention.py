"""Which records have outlived `audit.retention`."""

from collections.abc import Iterator
from datetime import datetime

from cordis_harness.audit.segments import segments_in
from cordis_harness.audit.writer import Writer


def first_to_keep(writer: Writer, retention_s: float) -> int:
    """The number of the first record to keep.

    It starts a file, or lies past the end if the log cannot be written and all of it has expired.
    """
    first_seq, now, latest = writer.end.first_seq, writer.clock.earliest(), writer.clock.latest()
    for seq, time in _milestones(writer):
        if (now - time).total_seconds() >= retention_s:
            first_seq = max(first_seq, seq)
        elif time <= latest:  # one from a clock that was ahead must not hold up the rest
            break
    return first_seq


def _milestones(writer: Writer) -> Iterator[tuple[int, datetime]]:
    """Record numbers, oldest first, each with a time by which all before it had been written."""
    for segment in segments_in(writer.directory):
        opening = segment.opening()
        # Signed, or whoever can edit a file could have the gateway remove records for them.
        if not (opening and writer.has_signed(opening) and opening.seq + 1 == segment.first_seq):
            return
        yield segment.first_seq, opening.time
    if writer.problem and writer.end.written_by:
        yield writer.end.seq + 1, writer.end.written_by
