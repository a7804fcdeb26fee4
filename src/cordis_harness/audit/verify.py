"""Checks the whole chain in one pass and constant memory, and says where it is broken."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cordis_harness.audit.checkpoints import HEAD_FILE, MARK, Checkpoint, checkpoint_in, read_head
from cordis_harness.audit.records import FIRST_HASH, follows, stated_place
from cordis_harness.audit.segments import UNREADABLE, Advance, Segment, segments_in
from cordis_protocol.findings import Finding

MAX_FAULTS = 20


@dataclass
class Verdict:
    first_seq: int = 1
    last_seq: int = 0
    anchors_matched: int = 0
    findings: list[Finding] = field(default_factory=list)

    @property
    def is_intact(self) -> bool:
        return not any(finding.is_fault for finding in self.findings)


def verify(
    directory: Path,
    key: Ed25519PublicKey,
    anchors: Iterable[Checkpoint] | None = None,
    advance: Advance = lambda size: None,
) -> Verdict:
    """Verifies a log, even one in use. Raises ConfigError for another key or format."""
    walk = _Walk(directory, key)
    try:
        walk.run(anchors, advance)
    except _TooManyFaultsError:
        walk.note(f"stopped after {MAX_FAULTS} faults")
    return walk.verdict


class _TooManyFaultsError(Exception):
    pass


class _Walk:
    def __init__(self, directory: Path, key: Ed25519PublicKey) -> None:
        self.verdict = Verdict()
        self._directory = directory
        self._key = key
        self._head = read_head(directory, key)  # before the listing, so that it is never ahead
        self._segments = segments_in(directory)
        self._vouched: defaultdict[int, list[Checkpoint]] = defaultdict(list)  # by record
        self._seq, self._hash = 0, FIRST_HASH
        self._agreed_seq = 0  # the last record that matched a signature
        self._diverged = False
        self._place: tuple[Path, int | None] = (directory, None)

    def run(self, anchors: Iterable[Checkpoint] | None, advance: Advance) -> None:
        self._find_beginning()
        if self._head:
            self._vouched[self._head.seq].append(self._head)
        else:
            self._place = (self._directory / HEAD_FILE, None)
            self._fault("it is missing or not genuine, so the log may have been cut short")
        if anchors is not None:
            self._take_anchors(anchors)
        for segment in self._segments:
            try:
                self._read(segment, advance)
            except UNREADABLE as error:
                self._place = (segment.path, None)
                self._fault(f"it cannot be read past record {self._seq}: {error}")
        self._check_end()

    def note(self, message: str) -> None:
        self.verdict.findings.append(Finding(message, is_fault=False))

    def _find_beginning(self) -> None:
        """Finds the first record, counting expired files that are not yet deleted."""
        starts = [segment.first_seq for segment in self._segments[:1]]
        first_seq = max(1, min([*starts, self._head.first_seq] if self._head else starts or [1]))
        self.verdict.first_seq = first_seq
        self._seq = self._agreed_seq = first_seq - 1
        if first_seq > 1 and starts == [first_seq]:
            self.note(f"the log begins at record {first_seq}; older ones have been removed")
            try:
                opening = self._segments[0].opening()
            except UNREADABLE:
                return  # reading it will say so
            self._hash = opening.hash.encode() if opening else FIRST_HASH

    def _take_anchors(self, anchors: Iterable[Checkpoint]) -> None:
        self._place = (self._directory, None)
        foreign = expired = usable = 0
        for anchor in anchors:
            if not self._head or anchor.chain != self._head.chain:
                foreign += 1
            elif not anchor.is_signed_by(self._key):
                self._fault(f"the anchor of record {anchor.seq} is not genuine")
            elif anchor.seq < self.verdict.first_seq:
                expired += 1
            else:
                self._vouched[anchor.seq].append(anchor)
                usable += 1
        if foreign:
            self.note(f"{foreign} anchor(s) are of other logs: of other gateways, or replaced ones")
        if expired:
            self.note(f"{expired} anchor(s) are of records that have been removed")
        if not usable:
            self._fault("none of the anchors is of a record in this log")

    def _read(self, segment: Segment, advance: Advance) -> None:
        path, vouched = segment.path, self._vouched
        after_final = self._head.seq + 1 if self._head and self._head.kind == "final" else -1
        number = 0
        for number, line in enumerate(segment.lines(advance), 1):
            previous = self._hash
            if digest := follows(line, previous):
                self._seq += 1
                self._hash = digest
                if not (MARK in line or self._seq in vouched or self._seq == after_final):
                    continue
            self._place = (path, number)
            if not digest:
                self._explain_break(line, is_newest=segment is self._segments[-1])
                continue
            if MARK in line:
                self._check_inline(checkpoint_in(line), previous)
            elif self._seq == after_final:
                self._fault(f"record {self._seq} was added after the gateway had closed the log")
            for checkpoint in vouched.pop(self._seq, ()):
                self._compare(checkpoint, self._seq, digest)
        self._place = (path, number or None)

    def _explain_break(self, line: bytes, *, is_newest: bool) -> None:
        """Reports a broken link, and resumes from the line's own hash to find later faults."""
        expected, head = self._seq + 1, self._head
        is_unsigned = head is not None and head.kind == "head" and expected > head.seq
        if is_newest and is_unsigned and not line.endswith(b"\n"):
            self.note("the last line is unfinished; the next start of the gateway removes it")
            return
        place = stated_place(line)
        if place is None:
            cause = "; its line ending was changed" if line.endswith(b"\r\n") else ""
            self._fault(f"this is not a whole record, where record {expected} belongs{cause}")
            return
        seq, digest = place
        if seq < expected:
            self._fault(f"record {seq} is out of order or repeated: it follows record {self._seq}")
            return
        if seq == expected:
            self._fault(f"record {seq} was changed")
        else:
            self._fault(f"{_records(expected, seq - 1)} missing here: removed, or moved")
        self._seq, self._hash = seq, digest
        self._vouched.pop(seq, None)

    def _check_inline(self, checkpoint: Checkpoint | None, previous: bytes) -> None:
        if checkpoint is None or not checkpoint.is_signed_by(self._key):
            self._fault(f"the checkpoint in record {self._seq} is not genuine")
            return
        self._compare(checkpoint, self._seq - 1, previous)
        if checkpoint.damage:
            when = f"{checkpoint.time:%Y-%m-%d %H:%M:%S} UTC"
            self._fault(f"when the gateway started at {when}, {checkpoint.damage}")

    def _compare(self, checkpoint: Checkpoint, seq: int, digest: bytes) -> None:
        is_anchor = checkpoint.kind == "anchor"
        if (checkpoint.seq, checkpoint.hash.encode()) == (seq, digest):
            self.verdict.anchors_matched += is_anchor
            if is_anchor or not self.verdict.anchors_matched:
                self._agreed_seq = seq
        elif not self._diverged:  # every later signature disagrees too
            self._diverged = True
            since = self._agreed_seq + 1
            if is_anchor and not self.verdict.anchors_matched:  # whoever has the key can sign anew
                since = self.verdict.first_seq
            self._fault(
                f"the log differs from what was {'anchored' if is_anchor else 'signed'}: "
                f"it was rewritten between records {since} and {seq}"
            )

    def _check_end(self) -> None:
        self.verdict.last_seq = self._seq
        latest = max(self._vouched, default=0)
        if latest > self._seq:
            how = "anchored" if self._vouched[latest][-1].kind == "anchor" else "signed"
            self._fault(f"the log was cut here: {_records(self._seq + 1, latest)} {how}, and gone")
        elif self._head and self._seq > self._head.seq:
            self.note(f"{_records(self._head.seq + 1, self._seq)} chained, but not signed yet")

    def _fault(self, message: str) -> None:
        self.verdict.findings.append(Finding(message, *self._place))
        if sum(finding.is_fault for finding in self.verdict.findings) >= MAX_FAULTS:
            raise _TooManyFaultsError


def _records(first: int, last: int) -> str:
    return f"record {first} is" if first == last else f"records {first} to {last} are"
