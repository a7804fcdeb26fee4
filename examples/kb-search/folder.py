"""The documents in a folder, and their passages."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

SUFFIXES = (".md", ".markdown", ".txt", ".rst")
MAX_MIB = 8
_PASSAGE_CHARACTERS = 1000
# The longest start of a paragraph that fits and ends at a sentence, else at a word, else anywhere.
_PIECE = re.compile(
    rf"(?=\S)(?:.{{1,{_PASSAGE_CHARACTERS}}}\Z|.{{1,{_PASSAGE_CHARACTERS}}}(?:[。！？]|[.!?](?=\s))"
    rf"|.{{1,{_PASSAGE_CHARACTERS}}}(?=\s)|.{{{_PASSAGE_CHARACTERS}}})",
    re.DOTALL,
)
# A heading is part of the paragraph after it.
_PARAGRAPH = re.compile(r"(?:#.*+\s++(?=[^\s#]))?\S.*(?:\n[^\S\n]*[^\s#].*)*")
_HEADING = re.compile(r"#{1,6} +(.{1,200})")


class Unreadable(Exception):
    pass


def scan(root: Path) -> Iterator[tuple[str, Path, str]]:
    """Each document's id and path, and a stamp that changes when it does.

    Links are not followed, since they can lead out of the folder.
    """
    for directory, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in files:
            if name.startswith(".") or not name.lower().endswith(SUFFIXES):
                continue
            path = Path(directory, name)
            try:
                info = path.lstat()
            except OSError:
                continue  # it has just been removed
            if stat.S_ISREG(info.st_mode):
                document_id = os.fsencode(path.relative_to(root)).decode(errors="backslashreplace")
                yield document_id, path, f"{info.st_mtime_ns} {info.st_ctime_ns} {info.st_size}"


def read(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_MIB << 20:
            raise Unreadable(f"it is larger than {MAX_MIB} MiB; split it")
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise Unreadable("it is not UTF-8; save it again as UTF-8") from None
    except OSError as error:
        raise Unreadable(error.strerror) from None
    if "\0" in text:
        raise Unreadable("it holds NUL bytes; save it again as UTF-8")
    return text


def passages(text: str) -> Iterator[tuple[int, str, str]]:
    """Each paragraph's line, the heading that it is under, and its text."""
    line, counted, heading = 1, 0, ""
    for paragraph in _PARAGRAPH.finditer(text):
        if found := _HEADING.match(paragraph[0]):
            heading = found[1].strip()
        for piece in _PIECE.finditer(text, *paragraph.span()):
            line += text.count("\n", counted, piece.start())
            counted = piece.start()
            yield line, heading, piece[0].rstrip()
