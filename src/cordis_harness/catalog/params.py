"""The params of an input schema, wherever at its root they are declared."""

from collections.abc import Set
from typing import Any

from cordis_protocol.imported import ImportedSchema
from cordis_protocol.schema import Schema
from cordis_protocol.subschemas import IN_PLACE, applicable, referred, subschemas

_CONDITIONS = ("not", "if", "then", "else", "dependentSchemas", "dependentRequired")


def declared(schema: Schema) -> dict[str, list[Any]]:
    """Each param, with the schemas that always apply to it."""
    root = schema.normal
    found: dict[str, list[Any]] = {name: [] for name in _names_in(root, root)}
    for part in _parts(root, root, ("allOf",)):
        for name, inner in part.get("properties", {}).items():
            found[name].append(inner)
    return found


def required(schema: Schema) -> set[str]:
    """Those that every call needs."""

    def of(start: Any, within: frozenset[int]) -> set[str]:
        names = set()
        for part in _parts(start, root, ("allOf",)):
            names.update(part.get("required", ()))
            for options in filter(None, (part.get("anyOf"), part.get("oneOf"))):
                if id(part) not in within:
                    names |= set.intersection(*(of(one, within | {id(part)}) for one in options))
        return names

    root = schema.normal
    return of(root, frozenset())


def without(schema: Schema, *, given: Set[str], unlisted: Set[str]) -> Schema:
    """A schema to read, not to enforce: `given` are not required, and `unlisted` not declared."""
    root, names = schema.normal, given | unlisted

    def changed(part: Any, within: frozenset[int]) -> Any:
        if id(part) in within or names.isdisjoint(_names_in(part, root)):
            return part
        within |= {id(part)}
        copy = {k: v for k, v in part.items() if k not in ("examples", "example", "default")}
        if "$ref" in copy:  # inlined, since a nested value may refer to the same definition
            copy["allOf"] = [referred(root, copy.pop("$ref"), {}), *copy.get("allOf", ())]
        if not names.isdisjoint(_names_in({k: copy[k] for k in _CONDITIONS if k in copy}, root)):
            copy = {k: v for k, v in copy.items() if k not in _CONDITIONS}
        if "oneOf" in copy:  # its branches may now look alike
            copy.setdefault("anyOf", copy.pop("oneOf"))
        for key in copy.keys() & {"allOf", "anyOf"}:
            options = [one for one in copy[key] if key == "allOf" or not needs_unlisted(one)]
            copy[key] = [changed(one, within) for one in options or copy[key]]
        if "properties" in copy:
            copy["properties"] = {k: v for k, v in copy["properties"].items() if k not in unlisted}
        if "required" in copy:
            copy["required"] = [name for name in copy["required"] if name not in names]
        if "minProperties" in copy:
            copy["minProperties"] = max(0, copy["minProperties"] - len(given))
        return copy

    def needs_unlisted(option: Any) -> bool:
        parts = _parts(option, root, ("allOf",))
        return any((unlisted - given) & {*part.get("required", ())} for part in parts)

    return ImportedSchema(_with_used_definitions(changed(root, frozenset())), is_input=True)


def _parts(start: Any, root: Any, keywords: Any) -> list[dict[str, Any]]:
    return [part for part in applicable([start], root, keywords) if isinstance(part, dict)]


def _names_in(start: Any, root: Any) -> list[str]:
    return [
        name
        for part in _parts(start, root, IN_PLACE)
        for names in (
            *(part.get(key, ()) for key in ("properties", "required", "dependentRequired")),
            *part.get("dependentRequired", {}).values(),
        )
        for name in names
    ]


def _with_used_definitions(root: dict[str, Any]) -> dict[str, Any]:
    bare = {key: value for key, value in root.items() if key != "$defs"}
    used: dict[str, Any] = {}
    for schema in (waiting := [bare]):
        for _, part in subschemas(schema):
            name = part.get("$ref", "").removeprefix("#/$defs/")
            if name in root.get("$defs", ()) and name not in used:
                used[name] = root["$defs"][name]
                waiting.append(used[name])
    return bare | {"$defs": used} if used else bare
