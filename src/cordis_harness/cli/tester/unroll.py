"""A finite draft 7 likeness of a schema, to derive inputs from.

It need not be exact: the real schema judges every input that comes of it.
"""

import contextlib
from typing import Any

from cordis_protocol import json_codec
from cordis_protocol.subschemas import referred

_MAX_NODES = 600
_MAX_REFERENCE_DEPTH = 20
_VISITS = 3  # of one reference, on the way down to any value
_NAMED = {"properties", "patternProperties", "dependencies"}
_NESTED = {"items", "additionalItems", "additionalProperties", "contains", "propertyNames"}
_NESTED |= {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
_DROPPED = {"$schema", "$id", "$ref", "$defs", "definitions", "$anchor", "$dynamicRef"}
_DROPPED |= {"$dynamicAnchor", "unevaluatedProperties", "unevaluatedItems"}
_RENAMED = {"dependentRequired": "dependencies", "dependentSchemas": "dependencies"}
_TUPLE = {"prefixItems": "items", "items": "additionalItems"}


class _TooLarge(Exception):
    pass


def unrolled(source: Any) -> Any:
    """References are inlined. Where one would recur once too often, no value is allowed."""
    root = json_codec.decode(json_codec.encode(source), exact=False)
    for depth in range(_MAX_REFERENCE_DEPTH, 1, -1):
        with contextlib.suppress(_TooLarge):
            return _Unroller(root, depth, _MAX_NODES).inline(root, ())
    return _Unroller(root, 1, float("inf")).inline(root, ())


def merged(*schemas: Any) -> Any:
    """Roughly their `allOf`: a later keyword replaces an earlier one."""
    whole: dict[str, Any] = {}
    for schema in schemas:
        if schema is False:
            return False
        for key, value in {} if schema is True else schema.items():
            if key == "properties":
                known = whole.get(key, {})
                value = known | {n: merged(known.get(n, True), s) for n, s in value.items()}
            elif key == "required":
                value = list(dict.fromkeys([*whole.get(key, []), *value]))
            whole[key] = value
    return whole


class _Unroller:
    def __init__(self, root: Any, depth: int, nodes: float) -> None:
        self._root = root
        self._depth = depth
        self._nodes_left = nodes

    def inline(self, schema: Any, followed: tuple[str, ...]) -> Any:
        if isinstance(schema, list):
            return [self.inline(item, followed) for item in schema]
        if not isinstance(schema, dict):
            return schema
        self._nodes_left -= bool(followed)
        if self._nodes_left < 0:
            raise _TooLarge
        renamed = _RENAMED | (_TUPLE if "prefixItems" in schema else {})
        own = {}
        for keyword, value in schema.items():
            key = renamed.get(str(keyword), str(keyword))
            if key in _NAMED:
                own[key] = {name: self.inline(item, followed) for name, item in value.items()}
            elif key not in _DROPPED:
                own[key] = self.inline(value, followed) if key in _NESTED else value
        reference = schema.get("$ref")
        if reference is None:
            return own
        if len(followed) >= self._depth or followed.count(reference) >= _VISITS:
            return False
        target = referred(self._root, reference, otherwise=True)
        return merged(self.inline(target, (*followed, reference)), own)
