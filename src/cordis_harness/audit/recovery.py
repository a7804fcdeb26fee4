"""Finds the end of the chain at start-up, after a clean stop or a crash."""

import contextlib
import mmap
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cordis_harness.audit.checkpoints import HEAD_FILE, Checkpoint, read_head
from cordis_harness.audit.records import FIRST_HASH, stated_place
from cordis_harness.audit.segments import Segment, segments_in


@dataclass
class ChainEnd:
    chain: str = field(default_factory=lambda: secrets.token_hex(16))
    first_seq: int = 1
    seq: int = 0
    hash: bytes = FIRST_HASH
    segment: Segment | None = None  # the file to go on in
    torn_bytes: int = 0
    damage: str | None = None
    written_by: datetime | None = None  # no record is later; kept up only while writing fails


def find_end(directory: Path, key: Ed25519PublicKey) -> ChainEnd:
    """The chain's end, with any damage, so that a new signature cannot hide tampering."""
    head = read_head(directory, key)
    end = ChainEnd(head.chain, head.first_seq, head.seq, head.hash.encode()) if head else ChainEnd()
    for newest in segments_in(directory)[-1:]:
        end.torn_bytes = _cut_torn_line(newest)
    segments = segments_in(directory)
    place = _last_place(segments[-1]) if segments else None
    if head is None and segments:
        end.damage = f"{HEAD_FILE} was missing or not genuine"
        opening = segments[-1].opening()
        end.chain, end.first_seq = opening.chain if opening else end.chain, segments[0].first_seq
    elif head and head.seq >= head.first_seq and not _holds(segments, head):
        end.damage = f"record {head.seq}, the last that was signed, was missing or changed"
    elif head and head.kind == "final" and place and place[0] > head.seq:
        end.damage = f"records were added after record {head.seq}, while no gateway ran"
    if place and place[0] >= end.seq:
        end.seq, end.hash = place
        end.segment = segments[-1] if segments[-1].plain.exists() else None
    if head and segments:
        changed = datetime.fromtimestamp(segments[-1].path.stat().st_mtime, UTC)
        end.written_by = max(head.time, changed)
    return end


def _cut_torn_line(segment: Segment) -> int:
    """Truncates a partial last line, and gives its length. No reply was sent for it."""
    if not segment.plain.exists():
        return 0
    with _mapped(segment) as data:
        size, whole = len(data), data.rfind(b"\n") + 1
    if not whole:
        segment.plain.unlink()
    elif whole < size:
        os.truncate(segment.plain, whole)
    return size - whole


def _last_place(segment: Segment) -> tuple[int, bytes] | None:
    with _mapped(segment) as data:
        place, stop = None, len(data)
        while stop and place is None:
            start = data.rfind(b"\n", 0, stop - 1) + 1
            place, stop = stated_place(data[start:stop]), start
        return place


def _holds(segments: list[Segment], head: Checkpoint) -> bool:
    for segment in [s for s in segments if s.first_seq <= head.seq][-1:]:
        with _mapped(segment) as data:
            return data.rfind(b',"hash":"%b"}\n' % head.hash.encode()) >= 0
    return False


@contextlib.contextmanager
def _mapped(segment: Segment) -> Iterator[mmap.mmap | bytes]:
    """The file, memory-mapped, so that searching its end does not depend on its size."""
    if segment.plain.exists() and segment.plain.stat().st_size:
        with (
            segment.plain.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            yield data
    else:  # empty, or compressed by hand
        yield b"".join(segment.lines())
