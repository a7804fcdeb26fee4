"""A draft 7 approximation of a schema with its references inlined, to derive inputs from.

It need not be exact: every input is then validated against the real schema.
"""

import contextlib
from typing import Any

from cordis_protocol import json_codec
from cordis_protocol.schema import normal_form
from cordis_protocol.subschemas import map_children, referred

_MAX_NODES = 600
_MAX_REFERENCE_DEPTH = 20
_MAX_VISITS = 3  # of one reference, on the way down to any value
_DROPPED = {"$ref", "$defs", "unevaluatedProperties", "unevaluatedItems"}
_TUPLE = {"prefixItems": "items", "items": "additionalItems"}


class _TooLarge(Exception):
    pass


def unrolled(source: Any) -> Any:
    """References are inlined. Where one would recur once too often, no value is allowed."""
    root = json_codec.decode(json_codec.encode(normal_form(source)), exact=False)
    for depth in range(_MAX_REFERENCE_DEPTH, 1, -1):
        with contextlib.suppress(_TooLarge):
            return _inlined(root, depth, _MAX_NODES)
    return _inlined(root, 1, float("inf"))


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


def _inlined(root: Any, depth: int, nodes_left: float) -> Any:
    def inline(schema: Any, followed: tuple[str, ...]) -> Any:
        nonlocal nodes_left
        if not isinstance(schema, dict):
            return schema
        nodes_left -= bool(followed)
        if nodes_left < 0:
            raise _TooLarge
        kept = {keyword: value for keyword, value in schema.items() if keyword not in _DROPPED}
        own = map_children(kept, lambda child: inline(child, followed))
        if "prefixItems" in own:  # the generator of inputs knows only draft 7
            own = {_TUPLE.get(keyword, keyword): value for keyword, value in own.items()}
        if needs := own.pop("dependentRequired", {}) | own.pop("dependentSchemas", {}):
            own["dependencies"] = needs
        reference = schema.get("$ref")
        if reference is None:
            return own
        if len(followed) >= depth or followed.count(reference) >= _MAX_VISITS:
            return False
        target = referred(root, reference, otherwise=True)
        return merged(inline(target, (*followed, reference)), own)

    return inline(root, ())
