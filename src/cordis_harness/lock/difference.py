"""The difference between two states of tools, as text for the operator to review."""

import difflib
import json
import math
from collections.abc import Iterator
from typing import Any

import regex

from cordis_harness.lock.definitions import Change, Definitions, changes, differing, shared_by
from cordis_harness.lock.file import Lock, laid_out

MAX_PREVIEW_CHARS = 20_000
_MAX_PREVIEW_COMPARED = 2000  # lines; comparing them takes quadratic time
_UNSEEN = regex.compile(r"(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]")
_OPENING = regex.compile(r' *(?:(".*"): )?[{\[]')


class Preview(Change, frozen=True):
    """One change with its lines, at a cost that a plugin cannot make large."""

    lines: tuple[str, ...] = ()
    is_partial: bool = False


class _TooLongError(Exception):
    pass


def difference(old: Lock, new: Lock) -> Iterator[str]:
    """Lines. A shared schema's change is shown once, after the tools that it reaches."""
    for plugin in sorted(old.keys() | new.keys()):
        before, after = old.get(plugin, Definitions()), new.get(plugin, Definitions())
        for change in changes(before, after):
            if change.tool is None:
                yield f"changed: the instructions of {plugin}"
            else:
                fields = f" ({', '.join(change.fields)})" if change.fields else ""
                yield _visible(f"{change.kind}: {plugin}/{change.tool}{fields}")
            yield from (f"  {line}" for line in _own_lines(change, before, after))
        for field, schemas in sorted(after.shared.items()):
            earlier = before.shared.get(field, {})
            for name in sorted(differing(earlier, schemas) & schemas.keys()):
                yield _visible(f"shared by the {field} of tools of {plugin}: {name}")
                yield from (f"  {line}" for line in _diff(earlier.get(name), schemas[name]))


def preview(change: Change, before: Definitions, after: Definitions) -> Preview:
    """It includes the shared schemas that the tool leads to."""
    lines, room = [], MAX_PREVIEW_CHARS
    try:
        for line in _lines(change, before, after, _MAX_PREVIEW_COMPARED):
            lines.append(line[:room])
            if (room := room - len(line) - 1) < 0:
                break
    except _TooLongError:
        room = -1
    return Preview(change.tool, change.kind, change.fields, tuple(lines), is_partial=room < 0)


def _lines(change: Change, before: Definitions, after: Definitions, most: float) -> Iterator[str]:
    yield from _own_lines(change, before, after, most)
    for field, name in shared_by(change.tool, after) if change.tool else ():
        old, new = before.shared.get(field, {}).get(name), after.shared[field][name]
        if lines := list(_diff(old, new, most)):
            yield from (_visible(f"shared by its {field}: {name}"), *lines)


def _own_lines(
    change: Change, before: Definitions, after: Definitions, most: float = math.inf
) -> Iterator[str]:
    if change.tool is None:
        yield from _diff(before.instructions or None, after.instructions or None, most)
    elif change.kind != "removed":
        yield from _diff(before.tool(change.tool), after.tool(change.tool), most)


def _diff(old: Any, new: Any, most: float = math.inf) -> Iterator[str]:
    before, after = ([] if v is None else laid_out(v).decode().split("\n") for v in (old, new))
    if before == after:
        return
    if min(len(before), len(after)) > most:
        raise _TooLongError
    old_places, new_places = _places(before), _places(after)
    for hunk in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(2):
        kind, old_at, _, new_at, _ = next(step for step in hunk if step[0] != "equal")
        if old_at or new_at:
            place = old_places[old_at] if kind == "delete" else new_places[new_at]
            yield _visible(f"@ {'.'.join(place) or '(top level)'}")
        for kind, old_at, old_end, new_at, new_end in hunk:
            mark = " " if kind == "equal" else "-"
            yield from (_visible(mark + line) for line in before[old_at:old_end])
            if kind != "equal":
                yield from (_visible("+" + line) for line in after[new_at:new_end])


def _places(lines: list[str]) -> list[tuple[str, ...]]:
    """For each line of laid-out JSON, the names of the fields that it is inside."""
    places: list[tuple[str, ...]] = []
    inside: list[tuple[str, ...]] = [()]
    for line in lines:
        places.append(inside[-1])
        if opening := _OPENING.fullmatch(line):
            inside.append((*inside[-1], opening[1][1:-1]) if opening[1] else inside[-1])
        elif line.lstrip().startswith(("}", "]")):
            inside.pop()
    return places


def _visible(text: str) -> str:
    """A model reads characters that a person does not see, so those are escaped."""
    return _UNSEEN.sub(lambda found: json.dumps(found[0])[1:-1], text)
