"""What MCP clients are told beside schemas: titles, hints, icons and instructions."""

from collections.abc import Iterable
from typing import Any, Literal, NotRequired, TypedDict

import msgspec

from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target
from cordis_harness.toolset.selection import Selection
from cordis_harness.toolset.tool import Tool
from cordis_protocol import hints


class _Icon(TypedDict):
    src: str
    mimeType: NotRequired[str]
    sizes: NotRequired[list[str]]
    theme: NotRequired[Literal["light", "dark"]]


def of_tool(target: Target) -> dict[str, Any]:
    """Less any part of the wrong type, over which a client would refuse the whole list."""
    spec, is_imported = target.method.spec, target.method.imported
    annotations = hints.well_formed(spec.annotations)
    if not is_imported:
        annotations.setdefault(hints.IDEMPOTENT, target.idempotent)
    elif target.idempotent != bool(spec.idempotent):  # the operator knows better
        annotations[hints.IDEMPOTENT] = target.idempotent
    labels = {
        "title": spec.title or (None if is_imported or "title" in annotations else target.id),
        "annotations": annotations,
        "icons": list(filter(_is_icon, spec.icons)),
        "_meta": spec.meta,
    }
    return {key: label for key, label in labels.items() if label}


def instructions(
    tools: Iterable[Tool], features: Iterable[Target], caller: Caller, selection: Selection
) -> dict[str, str]:
    """Only of plugins that the caller may use whole, as they may speak of any of their tools.

    `features` are targets that the caller is shown, which stand for servers that have no tools.
    """
    texts: dict[str, str] = {}
    visible, hidden = set[str](), set[str]()
    for tool in tools:
        target = tool.target
        if not target.allows(caller):
            hidden.add(target.plugin)
        elif selection.shows(caller, tool.name, target):
            visible.add(target.plugin)
        if target.method.instructions:
            texts[target.plugin] = target.method.instructions
    for target in features:
        if target.method.instructions:
            visible.add(target.plugin)
            texts[target.plugin] = target.method.instructions
    sections = [
        text if len(visible) == 1 else f"# About the tools whose names start with {name}\n\n{text}"
        for name, text in texts.items()
        if name in visible - hidden
    ]
    return {"instructions": "\n\n".join(sections)} if sections else {}


def _is_icon(icon: Any) -> bool:
    try:
        msgspec.convert(icon, _Icon)
    except msgspec.ValidationError:
        return False
    return True
