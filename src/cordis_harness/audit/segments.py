"""The log's files. Each is named for its first record, and compressed once it is closed."""

import contextlib
import gzip
import io
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from cordis_harness.audit.checkpoints import Checkpoint, checkpoint_in

_NAME = re.compile(r"(\d{12,})\.jsonl(\.gz)?")
_BLOCK = 256 * 1024  # also the longest line that is read in one piece

UNREADABLE = (OSError, EOFError, zlib.error)  # the last two from a damaged archive

Advance = Callable[[int], None]  # told of each further run of bytes that was read from disk


@dataclass(frozen=True)
class Segment:
    directory: Path
    first_seq: int

    @property
    def plain(self) -> Path:
        return self.directory / f"{self.first_seq:012d}.jsonl"

    @property
    def packed(self) -> Path:
        return self.plain.with_suffix(".jsonl.gz")

    @property
    def path(self) -> Path:
        return self.plain if self.plain.exists() else self.packed

    def lines(self, advance: Advance = lambda size: None) -> Iterator[bytes]:
        """The segment's lines. Raises one of UNREADABLE."""
        for block in self.blocks(advance):
            yield from io.BytesIO(block)

    def blocks(self, advance: Advance = lambda size: None) -> Iterator[bytes]:
        """Runs of whole lines. Raises one of UNREADABLE."""
        with contextlib.ExitStack() as stack:
            source: IO[bytes] | gzip.GzipFile
            try:
                source = file = stack.enter_context(self.plain.open("rb"))
            except FileNotFoundError:  # a running gateway may compress it at any moment
                file = stack.enter_context(self.packed.open("rb"))
                source = gzip.GzipFile(fileobj=file)
            position = 0
            for block in iter(partial(source.read, _BLOCK), b""):
                yield block + source.readline(_BLOCK)
                advance(file.tell() - position)
                position = file.tell()

    def opening(self) -> Checkpoint | None:
        """The checkpoint that every segment starts with."""
        return checkpoint_in(next(self.lines(), b""))

    def compress(self) -> None:
        staged = self.directory / ".compressing"
        try:
            with self.plain.open("rb") as source, open(staged, "wb", opener=private) as file:
                with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:
                    shutil.copyfileobj(source, packed, _BLOCK)
                file.flush()
                os.fsync(file.fileno())
            staged.replace(self.packed)
        finally:
            staged.unlink(missing_ok=True)
        sync_directory(self.directory)
        self.plain.unlink()

    def delete(self) -> None:
        self.plain.unlink(missing_ok=True)
        self.packed.unlink(missing_ok=True)


def segments_in(directory: Path) -> list[Segment]:
    found = (_NAME.fullmatch(name) for name in os.listdir(directory))
    return [Segment(directory, seq) for seq in sorted({int(name[1]) for name in found if name})]


def private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
