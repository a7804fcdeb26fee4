"""The difference between two locks, as text for the operator to review."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

import regex

from cordis_harness.lock.definitions import Definitions, changes, differing
from cordis_harness.lock.file import Lock, laid_out

_UNSEEN = regex.compile(r"[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]")


def difference(old: Lock, new: Lock) -> Iterator[str]:
    """Lines. A shared schema's change is shown once, after the tools that it reaches."""
    for plugin in sorted(old.keys() | new.keys()):
        before, after = old.get(plugin, Definitions()), new.get(plugin, Definitions())
        for change in changes(before, after):
            if change.tool is None:
                yield f"changed: the instructions of {plugin}"
                yield from _diff(before.instructions or None, after.instructions or None)
                continue
            fields = f" ({', '.join(change.fields)})" if change.fields else ""
            yield _visible(f"{change.kind}: {plugin}/{change.tool}{fields}")
            if change.kind != "removed":
                yield from _diff(before.tools.get(change.tool), after.tools[change.tool])
        for field, schemas in sorted(after.shared.items()):
            earlier = before.shared.get(field, {})
            for name in sorted(differing(earlier, schemas) & schemas.keys()):
                yield f"shared by the {field} of tools of {plugin}: {name}"
                yield from _diff(earlier.get(name), schemas[name])


def _diff(old: Any, new: Any) -> Iterator[str]:
    before, after = ([] if v is None else laid_out(v).decode().split("\n") for v in (old, new))
    for line in list(difflib.unified_diff(before, after, n=2, lineterm=""))[2:]:
        if not line.startswith("@@"):
            yield f"  {_visible(line)}"


def _visible(text: str) -> str:
    """A model reads characters that a terminal does not show, so those are escaped."""
    return _UNSEEN.sub(lambda found: json.dumps(found[0])[1:-1], text)
