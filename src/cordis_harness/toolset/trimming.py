"""Makes a listed schema smaller or looser. It still accepts all that it accepted."""

import functools
import heapq
from typing import Any

from cordis_protocol import json_codec
from cordis_protocol.names import shorten
from cordis_protocol.subschemas import children, map_children, referred

MAX_BYTES = 64 * 1024  # a schema up to this size is listed whole
_TRIMMED_BYTES = MAX_BYTES // 2
_MAX_LEVELS = 12
_MAX_PARTS = 2000
_MAX_ENUM_BYTES = 2000
_DESCRIPTION_LIMITS = (1000, 500, 250, 100)  # by level; the last goes for all deeper ones
_OF_FIELDS = ("properties", "patternProperties", "additionalProperties")
_SPARED = ("$defs", "examples", "example", "title")
# With one of these, a looser part can make the whole stricter.
_NEGATING = {"not", "if", "then", "else", "maxContains"}
_NEGATING |= {"unevaluatedProperties", "unevaluatedItems"}


def is_too_large(schema: Any) -> bool:
    return len(json_codec.encode(schema)) > MAX_BYTES


def trimmed(normal: dict[str, Any]) -> dict[str, Any]:
    """With short descriptions, and as many levels of fields as fit. The first is always kept."""
    best = _Trimmer(normal, 1).run()
    for levels in range(2, _MAX_LEVELS + 1):
        trimmer = _Trimmer(normal, levels)
        try:
            deeper = trimmer.run()
        except _TooManyPartsError:
            break
        if len(json_codec.encode(deeper)) > _TRIMMED_BYTES:
            break
        best = deeper
        if not trimmer.has_cut:
            break
    return best


def without_negation(schema: Any) -> Any:
    """For a schema that has lost a rule somewhere."""
    if not isinstance(schema, dict):
        return schema
    return map_children(_positive(schema), without_negation)


def _positive(schema: dict[str, Any]) -> dict[str, Any]:
    kept = {k: v for k, v in schema.items() if k not in _NEGATING}
    if "oneOf" in kept:
        kept.setdefault("anyOf", kept.pop("oneOf"))
    return kept


class _TooManyPartsError(Exception):
    pass


class _Trimmer:
    def __init__(self, root: dict[str, Any], levels: int) -> None:
        self._root, self._levels = root, levels
        self._wanted: list[tuple[int, str]] = []  # a heap of references, by level
        self._parts = 0
        self.has_cut = False

    def run(self) -> dict[str, Any]:
        root: dict[str, Any] = self._trim(self._root, level=0)
        definitions: dict[str, Any] = {}
        while self._wanted:
            level, reference = heapq.heappop(self._wanted)
            if (name := reference.rpartition("/")[2]) not in definitions:
                definitions[name] = self._trim(referred(self._root, reference, {}), level=level)
        return root | {"$defs": definitions} if definitions else root

    def _trim(self, schema: Any, *, level: int) -> Any:
        if not isinstance(schema, dict):
            return schema
        self._parts += 1
        if self._parts > _MAX_PARTS and self._levels > 1:
            raise _TooManyPartsError
        kept = {
            key: value
            for key, value in _positive(schema).items()
            if key not in _SPARED and (key == "x-mcp-header" or not key.startswith("x-"))
        }
        if "enum" in kept and len(json_codec.encode(kept["enum"])) > _MAX_ENUM_BYTES:
            del kept["enum"]
        if "description" in kept:
            limit = _DESCRIPTION_LIMITS[min(level, len(_DESCRIPTION_LIMITS) - 1)]
            kept["description"] = shorten(kept["description"], limit)
        fields = {key: kept.pop(key) for key in _OF_FIELDS if key in kept}
        if kept.get("$ref", "").startswith("#/"):
            heapq.heappush(self._wanted, (level, kept["$ref"]))
        kept = map_children(kept, functools.partial(self._trim, level=level))
        if level < self._levels:
            return kept | map_children(fields, functools.partial(self._trim, level=level + 1))
        if any(isinstance(inner, dict) for _, inner in children(fields)):
            self.has_cut = True
            kept["description"] = f"{kept.get('description', '')} Fields not listed.".strip()
        return kept
