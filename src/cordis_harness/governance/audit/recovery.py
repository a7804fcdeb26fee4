"""Finds where the chain ended, however the last gateway did."""

import mmap
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cordis_harness.governance.audit.checkpoints import HEAD_FILE, Checkpoint, read_head
from cordis_harness.governance.audit.records import FIRST_HASH, stated_place
from cordis_harness.governance.audit.segments import Segment, segments_in


@dataclass
class ChainEnd:
    chain: str = field(default_factory=lambda: secrets.token_hex(16))
    first_seq: int = 1
    seq: int = 0
    hash: bytes = FIRST_HASH
    segment: Segment | None = None  # the file to go on in
    torn_bytes: int = 0
    damage: str | None = None


def find_end(directory: Path, key: Ed25519PublicKey) -> ChainEnd:
    """Names any damage, so that the next signature cannot make a changed log look whole."""
    head, segments = read_head(directory, key), segments_in(directory)
    end = ChainEnd(head.chain, head.first_seq, head.seq, head.hash.encode()) if head else ChainEnd()
    if not segments:
        end.damage = "every record was missing" if end.seq else None
        return end
    last = segments[-1]
    place, holds_head, end.torn_bytes = _read_tail(last, head)
    opening = last.opening() if place else None
    if head is None:
        end.damage = f"{HEAD_FILE} was missing or not genuine"
        end.chain, end.first_seq = opening.chain if opening else end.chain, segments[0].first_seq
    elif place and place[0] > head.seq and head.kind == "final":
        end.damage = f"records were added after record {head.seq}, while no gateway ran"
    elif not holds_head and not _starts_at(head, last, opening, is_empty=place is None):
        end.damage = f"record {head.seq}, the last that was signed, was missing or changed"
    if place and place[0] >= end.seq:
        end.seq, end.hash = place
        end.segment = last if last.plain.exists() else None
    return end


def _starts_at(head: Checkpoint, last: Segment, opening: Checkpoint | None, is_empty: bool) -> bool:
    """A gateway that dies just after opening a file leaves its head at the end of the last one."""
    follows_head = is_empty or (opening is not None and opening.hash == head.hash)
    return last.first_seq == head.seq + 1 and follows_head


def _read_tail(
    segment: Segment, head: Checkpoint | None
) -> tuple[tuple[int, bytes] | None, bool, int]:
    """Its last record's place, whether it holds the head, and how long a torn line was cut off."""
    signed = b'"hash":"%b"}\n' % head.hash.encode() if head else b"\n"
    place = None
    if not segment.plain.exists():  # compressed by hand
        holds_head = False
        for line in segment.lines():
            place, holds_head = stated_place(line) or place, holds_head or line.endswith(signed)
        return place, holds_head, 0
    size = segment.plain.stat().st_size
    if not size:
        return None, False, 0
    with (
        segment.plain.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        whole = stop = data.rfind(b"\n") + 1
        while stop and place is None:
            start = data.rfind(b"\n", 0, stop - 1) + 1
            place, stop = stated_place(data[start:stop]), start
        holds_head = data.rfind(signed) >= 0
    if whole < size:
        os.truncate(segment.plain, whole)
    return place, holds_head, size - whole
