"""Errors and warnings about users' files, each with its location."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

Place = tuple[str | int, ...]  # the keys and indexes that lead to a value in a document


@dataclass(frozen=True)
class Finding:
    message: str
    file: Path | None = None
    line: int | None = None
    is_fault: bool = True

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return f"{place}: {self.message}" if place else self.message


class ConfigError(Exception):
    """A file, a description or a setting that cannot be used."""

    def __init__(self, *findings: Finding | str) -> None:
        self.findings = [Finding(f) if isinstance(f, str) else f for f in findings]
        super().__init__("\n".join(map(str, self.findings)))


def raise_faults(findings: Iterable[Finding]) -> None:
    if faults := [finding for finding in findings if finding.is_fault]:
        raise ConfigError(*dict.fromkeys(faults))


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(Finding(f"cannot be read: {error.strerror}", path)) from None


def dotted(place: Place) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in place).removeprefix(".")


def readable(message: str) -> str:
    """One of msgspec's messages, in the words of someone who writes YAML or JSON."""
    message = message.replace(" | null", "").replace("Object missing required field", "missing")
    words = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false"}
    words |= {"object": "a mapping", "array": "a list", "null": "nothing"}
    message = re.sub(
        r"`([a-z |]+)`",
        lambda m: " or ".join(words.get(w, f"`{w}`") for w in m[1].split(" | ")),
        message,
    )
    return message[:1].lower() + message[1:]
