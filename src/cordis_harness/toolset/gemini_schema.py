"""A listed schema in the part of JSON Schema that Gemini documents."""

from typing import Any

from cordis_harness.toolset.inlining import described
from cordis_protocol.subschemas import map_children, referred

_KEYWORDS = {"$defs", "$ref", "type", "format", "title", "description", "enum", "anyOf"}
_KEYWORDS |= {"items", "prefixItems", "minItems", "maxItems", "minimum", "maximum"}
_KEYWORDS |= {"properties", "additionalProperties", "required"}
_UNTOLD = ("readOnly", "writeOnly")


def convert(normal: dict[str, Any]) -> dict[str, Any]:
    """Any other rule is told in the description."""
    schema: dict[str, Any] = _convert(normal, normal)
    finished: set[int] = set()
    for part in (schema, *schema.get("$defs", {}).values()):
        _break_required_loops(part, schema, set(), finished)
    return schema


def _convert(source: Any, root: dict[str, Any]) -> Any:
    if not isinstance(source, dict):
        return source
    rules = dict(source)
    if "const" in rules:
        rules["enum"] = [rules.pop("const")]
    if "oneOf" in rules and "anyOf" not in rules:
        rules["anyOf"] = rules.pop("oneOf")
    if "allOf" in rules and "$ref" not in rules:
        return _convert(_merged(rules, root), root)
    kept = {key: rules.pop(key) for key in source | rules if key in _KEYWORDS and key in rules}
    if "patternProperties" in rules:
        kept.pop("additionalProperties", None)
    if "enum" in kept and not all(_is_text_or_number(value) for value in kept["enum"]):
        rules["enum"] = kept.pop("enum")
    told = {k: v for k, v in rules.items() if k not in _UNTOLD and not k.startswith(("$", "x-"))}
    kept = map_children(kept, lambda inner: _convert(inner, root))
    kept |= described(kept.get("description", ""), told)
    for name in kept.get("required", ()):
        kept.setdefault("properties", {}).setdefault(name, {})
    if "$ref" in kept and len(kept) > 1:  # it may have nothing beside it
        kept.setdefault("anyOf", [{"$ref": kept.pop("$ref")}])
    return kept


def _merged(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    """With its `allOf` merged in. Of two rules that clash, the first is kept."""
    merged = {key: value for key, value in schema.items() if key != "allOf"}
    for part in (parts := list(schema["allOf"])):
        if not isinstance(part, dict):
            continue
        if "$ref" in part and len(parts) == 1:
            return part | merged
        inner = [*part.get("allOf", ()), referred(root, part.get("$ref", ""))]
        parts += [one for one in inner if one and not any(one is other for other in parts)]
        for key, value in part.items():
            if key == "properties":
                merged[key] = value | merged.get(key, {})
            elif key == "required":
                merged[key] = list(dict.fromkeys([*merged.get(key, ()), *value]))
            elif key not in ("allOf", "$ref", "$defs"):
                merged.setdefault(key, value)
    return merged


def _is_text_or_number(value: Any) -> bool:
    return not isinstance(value, dict | list | bool | None)


def _break_required_loops(part: Any, root: Any, within: set[int], finished: set[int]) -> None:
    """A loop of references must pass an optional property, or an array that may be empty."""
    if not isinstance(part, dict) or id(part) in finished:
        return
    within.add(id(part))
    target = referred(root, part.get("$ref", ""))
    if id(target) in within:
        del part["$ref"]
        part["description"] = "Has the same form as the value that it is part of."
        target = None
    needed = [part["properties"][name] for name in part.get("required", ())]
    needed += [part.get("items"), *part.get("prefixItems", ())] if part.get("minItems") else []
    for inner in (target, *needed, *part.get("anyOf", ())):
        _break_required_loops(inner, root, within, finished)
    within.remove(id(part))
    finished.add(id(part))
