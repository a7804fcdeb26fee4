"""MCP's annotations of a tool, by which a client decides whether to ask its user first."""

from collections.abc import Sequence
from typing import Any

READ_ONLY = "readOnlyHint"
DESTRUCTIVE = "destructiveHint"
IDEMPOTENT = "idempotentHint"
OPEN_WORLD = "openWorldHint"

_TYPES = {"title": str, READ_ONLY: bool, DESTRUCTIVE: bool, IDEMPOTENT: bool, OPEN_WORLD: bool}


def well_formed(annotations: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in annotations.items() if isinstance(v, _TYPES.get(k, object))}


def combined(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """For a tool that calls these others: each assurance that all of them give."""
    writes = [part for part in parts if part.get(READ_ONLY) is not True]
    assured = {} if writes else {READ_ONLY: True}
    for hint, concerned in ((DESTRUCTIVE, writes), (OPEN_WORLD, parts)):
        if all(part.get(hint) is False for part in concerned):
            assured[hint] = False
    return assured
