"""Near-name hints for mistyped keys, plugins and methods."""

import difflib
from collections.abc import Collection, Iterable

_MAX_COMPARED_LENGTH = 128


def near_names(name: str, known: Iterable[str], limit: int = 3) -> list[str]:
    return difflib.get_close_matches(name[:_MAX_COMPARED_LENGTH], known, n=limit, cutoff=0.5)


def near_miss(name: str, known: Collection[str]) -> str | None:
    """A known name that this one is a letter or two away from."""
    near = difflib.get_close_matches(name, known, n=1, cutoff=0.74)
    return near[0] if near and name not in known and abs(len(name) - len(near[0])) < 3 else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suffix for an error message; empty when nothing is near."""
    near = near_names(name, known, limit=1)
    return f"; did you mean {near[0]!r}?" if near else ""


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
