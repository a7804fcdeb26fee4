"""The normal form of a JSON Schema of any draft, so that no reader needs to know about drafts.

It is spelt as in 2020-12, and has no keyword that the schema's own draft ignores, no id and no
anchor. A `$ref` is `#`, `#/$defs/NAME` or the URL of a metaschema. A dynamic reference becomes a
`$ref` to its initial target.
"""

import contextlib
import re
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from cordis_protocol.subschemas import (
    HOLD_NAMED_SCHEMAS,
    HOLD_SCHEMAS,
    children,
    map_children,
    referred,
)

NOTES = ("description", "title", "default", "examples")
_ANNOTATIONS = (*NOTES, "readOnly", "writeOnly", "deprecated")
_DRAFTS = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020}
_FIRST_DRAFT = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "contentSchema"), 2019),
    "$recursiveRef": 2019,
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
# A `$ref` may lead to a place that no metaschema has checked.
_VALUE_TYPES: dict[str, Any] = {
    **dict.fromkeys(HOLD_SCHEMAS, dict | bool),
    **dict.fromkeys(HOLD_NAMED_SCHEMAS, dict),
    **dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems", "required", "enum"), list),
    **dict.fromkeys(("minContains", "maxContains"), int | float),
    **dict.fromkeys(("description", "title", "format", "pattern"), str),
    **dict.fromkeys(("readOnly", "writeOnly", "deprecated"), bool),
    **dict.fromkeys(("$ref", "$dynamicRef", "$recursiveRef"), str),
    "examples": list,
    "type": str | list,
    "items": dict | bool | list,
}
_ADDRESSING = {"$schema", "$vocabulary", "$id", "id", "$defs", "definitions"}
_ADDRESSING |= {"$anchor", "$dynamicAnchor", "$recursiveAnchor"}


class _Scope(NamedTuple):
    base: str = "https://schema.invalid/"  # relative ids need a base; nothing is ever fetched
    draft: int = 2020


def normalise(source: Any, *, keep_ignored: bool = False) -> Any:
    """The normal form. No two places in `source` may share one mapping, as YAML's aliases do.

    `keep_ignored` is for a reader that must miss nothing that the author wrote: it keeps the
    keywords of every draft, and leaves a dynamic reference as a `$ref` that leads nowhere.
    """
    return _Normaliser(source, keep_ignored).run()


def respell(schema: dict[str, Any]) -> None:
    """Rewrites an older draft's keywords as 2020-12 has them: in place, and at this level only."""
    if isinstance(schema.get("items"), list):
        _add(schema, "prefixItems", schema.pop("items"))
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    if isinstance(schema.get("dependencies"), dict):
        given = schema.pop("dependencies").items()
        for keyword, kind in (("dependentRequired", list), ("dependentSchemas", dict | bool)):
            if needs := {name: value for name, value in given if isinstance(value, kind)}:
                _add(schema, keyword, needs)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def definition_name(reference: str, taken: set[str]) -> str:
    """A name under `$defs` that needs no escaping. It is added to `taken`."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2])
    while not name or name in taken:
        name += f"_{len(taken)}"
    taken.add(name)
    return name


def _add(schema: dict[str, Any], keyword: str, value: Any) -> None:
    if keyword in schema:  # both apply
        keyword, value = "allOf", [{keyword: value}, {"allOf": schema.get("allOf", [{}])}]
    schema[keyword] = value


class _Normaliser:
    def __init__(self, root: Any, keep_ignored: bool) -> None:
        self._root = root
        self._keep_ignored = keep_ignored
        self._scopes: dict[int, _Scope] = {}
        self._addresses = {f"{_Scope().base}#": root}
        self._pointers = {id(root): "#"}
        self._names: set[str] = set()
        self._definitions: list[tuple[str, Any, _Scope]] = []

    def run(self) -> Any:
        self._index(self._root, _Scope())
        normal = self._convert(self._root, _Scope())
        for name, target, scope in self._definitions:  # which grows meanwhile
            normal.setdefault("$defs", {})[name] = self._convert(target, scope)
        return normal

    def _index(self, schema: Any, scope: _Scope) -> None:
        if not isinstance(schema, dict):
            return
        named = str(schema.get("$schema"))
        base, draft = scope.base, next((n for k, n in _DRAFTS.items() if k in named), scope.draft)
        own = schema.get("id" if draft == 4 else "$id")
        if isinstance(own, str) and (draft > 7 or "$ref" not in schema):
            base, anchor = _resolve(base, own)  # draft 7 writes an anchor as an id
            self._addresses.setdefault(f"{base}#{anchor}", schema)
        for keyword in ("$anchor", "$dynamicAnchor"):
            if keyword in schema:
                self._addresses[f"{base}#{schema[keyword]}"] = schema
        self._scopes[id(schema)] = scope = _Scope(base, draft)
        for _, child in children(schema):
            self._index(child, scope)

    def _convert(self, schema: Any, scope: _Scope) -> Any:
        if not isinstance(schema, dict):
            return schema
        scope = self._scopes.get(id(schema), scope)
        kept = {
            keyword: value
            for keyword, value in schema.items()
            if keyword not in _ADDRESSING
            and isinstance(value, _VALUE_TYPES.get(keyword, object))
            and (self._keep_ignored or not _is_ignored(keyword, schema, scope.draft))
        }
        normal = map_children(kept, lambda child: self._convert(child, scope))
        respell(normal)
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if keyword in normal:
                reference = normal.pop(keyword)
                if self._keep_ignored and keyword != "$ref":
                    reference = "urn:dynamic"
                pointer = self._pointer(reference, scope)
                if pointer or self._keep_ignored or "//json-schema.org/" in reference:
                    _add(normal, "$ref", pointer or "#".join(_resolve(scope.base, reference)))
        return normal

    def _pointer(self, reference: str, scope: _Scope) -> str | None:
        url, fragment = _resolve(scope.base, reference)
        resource = self._addresses.get(f"{url}#")
        target = referred(
            resource, f"#{fragment}", self._addresses.get(f"{url}#{unquote(fragment)}")
        )
        if not isinstance(target, dict | bool):
            return None
        if id(target) not in self._pointers:
            name = definition_name(fragment or url, self._names)
            self._pointers[id(target)] = f"#/$defs/{name}"
            self._definitions.append((name, target, self._scopes.get(id(resource), scope)))
        return self._pointers[id(target)]


def _is_ignored(keyword: str, schema: dict[str, Any], draft: int) -> bool:
    if draft <= 7 and "$ref" in schema:
        return keyword not in ("$ref", *_ANNOTATIONS) and not keyword.startswith("x-")
    if draft == 4 and keyword in ("exclusiveMinimum", "exclusiveMaximum"):
        return not isinstance(schema[keyword], bool)
    if keyword == "additionalItems":
        return not isinstance(schema.get("items"), list)
    return draft < _FIRST_DRAFT.get(keyword, 0) or (keyword, draft) == ("$recursiveRef", 2020)


def _resolve(base: str, reference: str) -> tuple[str, str]:
    """The absolute URL and the fragment. `urljoin` alone would drop a `urn:` base."""
    url, _, fragment = reference.partition("#")
    with contextlib.suppress(ValueError):  # not a URL, so nothing has this address
        url = urljoin(base, url)
    return url, fragment
