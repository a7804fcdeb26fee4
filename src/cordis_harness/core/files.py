"""Writes private files so that a crash leaves the old content or the new, never a part."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


def replace_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    with _staged(path, data) as staged:
        staged.chmod(mode)
        staged.replace(path)


def create_file_once(path: Path, data: bytes) -> bytes:
    """Gives what the file holds, which is `data` only if no one wrote it first."""
    if not path.exists():
        with _staged(path, data) as staged, contextlib.suppress(FileExistsError):
            path.hardlink_to(staged)
    return path.read_bytes()


@contextlib.contextmanager
def _staged(path: Path, data: bytes) -> Iterator[Path]:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
