"""Fits a search's matches into a key's `max_result_chars`, in forms that a model can still use."""

from collections.abc import Iterable
from typing import Any

from cordis_harness.toolset.cutting import chars_in
from cordis_harness.toolset.search.documents import first_sentence
from cordis_protocol.drafts import NOTES
from cordis_protocol.names import shorten
from cordis_protocol.pacing import paced
from cordis_protocol.subschemas import map_children

Entry = dict[str, Any]
_NOTE = "Shortened to fit. For more of one tool, search for its name with limit 1."
_MAX_SUMMARY = 120
_NAME, _SUMMARY, _OUTLINE, _BARE, _WHOLE = range(5)  # the forms of an entry, shortest first


def fitted(entries: Iterable[Entry], limit: int) -> dict[str, Any]:
    """Room goes to calling the best match, then to telling the others apart, then to detail."""
    forms = list(map(_forms, paced(entries)))
    sizes = [[chars_in(form) + 1 for form in own] for own in forms]
    result: dict[str, Any] = {"tools": []}
    if forms[1:] and chars_in(result | {"note": _NOTE}) + sizes[0][_OUTLINE] <= limit:
        result["note"] = _NOTE
    others = range(1, len(forms))
    steps = [(0, form) for form in (_NAME, _SUMMARY, _OUTLINE)]
    steps += [(at, form) for form in (_NAME, _SUMMARY) for at in others]
    steps += [(0, _BARE), (0, _WHOLE)]
    steps += [(at, form) for form in (_BARE, _WHOLE) for at in others]
    chosen: dict[int, int] = {}
    left = limit - chars_in(result)
    for at, form in steps:
        more = sizes[at][form] - (sizes[at][chosen[at]] if at in chosen else 0)
        if more <= left and at <= len(chosen):  # no match is skipped for a worse one
            chosen[at], left = form, left - more
    return result | {"tools": [forms[at][form] for at, form in chosen.items()]}


def _forms(whole: Entry) -> list[Entry]:
    name, schema = {"name": whole["name"]}, whole["inputSchema"]
    summary = name | {"description": shorten(first_sentence(whole["description"]), _MAX_SUMMARY)}
    shorter = (summary | {"inputSchema": one} for one in (_outline(schema), _bare(schema)))
    return [name, summary, *shorter, whole]


def _outline(schema: dict[str, Any]) -> dict[str, Any]:
    """The params' names and types, and which are required."""
    params = {
        name: {"type": param["type"]} if isinstance(param, dict) and "type" in param else {}
        for name, param in schema.get("properties", {}).items()
    }
    required = {"required": schema["required"]} if "required" in schema else {}
    return {"type": "object", "properties": params} | required


def _bare(schema: Any) -> Any:
    """Every rule, and no prose."""
    if not isinstance(schema, dict):
        return schema
    return map_children({k: v for k, v in schema.items() if k not in NOTES}, _bare)
