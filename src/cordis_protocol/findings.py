"""Faults and notes about users' files, each with its place."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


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
