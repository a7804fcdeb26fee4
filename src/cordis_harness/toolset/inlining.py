"""Merges `$ref` and `allOf` into a schema, for vendors that take neither."""

from typing import Any

from cordis_protocol import json_codec
from cordis_protocol.drafts import NOTES
from cordis_protocol.names import shorten
from cordis_protocol.subschemas import referred

_MAX_PARTS = 2000  # with references inlined, a small schema can stand for a huge one
_MAX_REFERENCE_DEPTH = 50


class InexpressibleError(Exception):
    """This part of the schema has no plain form."""


class TooLargeError(Exception):
    """The schema is too large to inline."""


class Inliner:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._parts = 0

    def flatten(
        self, source: Any, within: tuple[str, ...] = ("#",)
    ) -> tuple[dict[str, Any], tuple[str, ...]]:
        """Inlines one level. `within` holds the references being inlined, and is extended."""
        self._parts += 1
        if self._parts > _MAX_PARTS or len(within) > _MAX_REFERENCE_DEPTH:
            raise TooLargeError
        if not isinstance(source, dict) or source.get("$ref") in within:
            raise InexpressibleError
        merged = {k: v for k, v in source.items() if k not in ("$ref", "allOf")}
        parts = [(part, within) for part in source.get("allOf", ())]
        if "$ref" in source:
            parts.append((referred(self._root, source["$ref"]), (*within, source["$ref"])))
        for part, outer in parts:
            flat, inner = self.flatten(part, outer)
            flat.pop("$anchor", None)  # it names the original
            merged, within = _merge(merged, flat), tuple(dict.fromkeys(within + inner))
        return merged, within


def described(description: str, rules: dict[str, Any]) -> dict[str, str]:
    """The `description` keyword, saying the rules that had to be left out."""
    if rules:
        description = f"{description} Also: {shorten(json_codec.encode(rules).decode(), 4000)}"
    return {"description": description.strip()} if description else {}


def _is_note(keyword: str) -> bool:
    return keyword in (*NOTES, "example", "deprecated", "$comment") or keyword.startswith("x-")


def _merge(outer: dict[str, Any], inner: dict[str, Any]) -> dict[str, Any]:
    merged = inner | outer
    for key in outer.keys() & inner.keys():
        if key == "required":
            merged[key] = list(dict.fromkeys(outer[key] + inner[key]))
        elif key == "properties":
            both = {
                n: {"allOf": [s, inner[key][n]]} for n, s in outer[key].items() if n in inner[key]
            }
            merged[key] = outer[key] | inner[key] | both
        elif outer[key] != inner[key] and not _is_note(key):
            raise InexpressibleError
    return merged
