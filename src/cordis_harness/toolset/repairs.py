"""Rewrites the forms of a schema over which a client or vendor refuses a whole list of tools.

A schema with none of them is unchanged. A rule that cannot be listed is told in the description,
and the gateway enforces the real schema as always.
"""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import jsonschema_rs

from cordis_harness.toolset import trimming
from cordis_harness.toolset.inlining import InexpressibleError, Inliner, TooLargeError, described
from cordis_harness.toolset.portable_patterns import is_portable
from cordis_protocol import json_codec
from cordis_protocol.drafts import normalise
from cordis_protocol.schema import Schema
from cordis_protocol.subschemas import applicable, map_children, referred, subschemas

_CHOICES = ("anyOf", "oneOf")
_REFUSED_AT_THE_ROOT = ("allOf", *_CHOICES, "not", "enum", "const")
_DEFINITIONS = ("$defs", "definitions")
_PLAIN_REFERENCE = re.compile(r"#(/(\$defs|definitions)/)?[\w.-]*")
_COMMON_DRAFTS = re.compile(r"https?://json-schema.org/(draft-07|draft/2020-12)/schema#?")
_ADDRESSING = ("$id", "id", "$dynamicRef", "$recursiveRef", "$dynamicAnchor", "$recursiveAnchor")
# No standard has these. The TypeScript clients' validator acts on them, and may throw.
_AJV_KEYWORDS = {"$async", "formatMinimum", "formatMaximum"}
_AJV_KEYWORDS |= {"formatExclusiveMinimum", "formatExclusiveMaximum"}
_IDENTIFIER = re.compile(rb'"\$(id|anchor|dynamicAnchor)":"')
_MAX_REFERENCE_CHAIN = 50

Repair = Callable[[dict[str, Any]], dict[str, Any]]


def input_schema(schema: Schema, aliases: Mapping[str, str], keeps_all_of: bool) -> dict[str, Any]:
    """`aliases` has the listed name of each property that needs one."""

    def repair(root: dict[str, Any]) -> dict[str, Any]:
        root = _Parts(root, aliases, is_input=True).repaired()
        return _with_typed_params(_with_plain_root(root, keeps_all_of))

    return _repaired(schema, repair)


def output_schema(schema: Schema) -> dict[str, Any]:
    """Only MCP clients read this, and they hold each result to it."""
    listed = _repaired(schema, lambda root: _Parts(root, {}, is_input=False).repaired())
    # Legacy clients need this, and the normal form drops it from beside a draft 7 `$ref`.
    return listed | {"type": "object"} if schema.published.get("type") == "object" else listed


def normal_copy(schema: dict[str, Any]) -> dict[str, Any]:
    """The normal form of a listed schema, in which places may share a mapping."""
    return normalise(json_codec.decode_trusted(json_codec.encode(schema)))  # type: ignore[no-any-return]


def _repaired(schema: Schema, repair: Repair) -> dict[str, Any]:
    def attempt(root: dict[str, Any]) -> dict[str, Any]:
        repaired = _without_boolean_properties(repair(root))
        return root if repaired == root else _without_unused_definitions(repaired)

    source = schema.published
    listed: dict[str, Any] | None
    if trimming.is_too_large(source):
        listed = attempt(trimming.trimmed(schema.normal))
    else:
        parts = [part for _, part in subschemas(source)]
        is_usual = _is_2020_12(source) and not any(_is_unusual(part, source) for part in parts)
        listed = attempt(source) if is_usual else None
        # A repair may move what a pointer leads to.
        if listed is None or not (listed is source or all(map(_refers_plainly, parts))):
            listed = attempt(schema.normal)
    if trimming.is_too_large(listed):  # inlining made it grow
        listed = _without_boolean_properties(trimming.trimmed(normal_copy(listed)))
    return listed


def _is_2020_12(source: dict[str, Any]) -> bool:
    """Anthropic holds a schema to that draft, whichever it names."""
    return jsonschema_rs.meta.is_valid({k: v for k, v in source.items() if k != "$schema"})


def _is_unusual(part: dict[str, Any], root: dict[str, Any]) -> bool:
    """Whether readers that know only 2020-12, or only draft 7, would refuse or misread it."""
    draft = part.get("$schema")
    return (
        any(key in part for key in _ADDRESSING)
        or (draft is not None and not (part is root and _COMMON_DRAFTS.fullmatch(str(draft))))
        or (not _refers_plainly(part) and not re.match("#/(properties|.defs|defin)", part["$ref"]))
    )


def _refers_plainly(part: dict[str, Any]) -> bool:
    return bool(_PLAIN_REFERENCE.fullmatch(part.get("$ref", "#")))


class _Parts:
    """The repairs that any part of a schema may need."""

    def __init__(self, root: dict[str, Any], aliases: Mapping[str, str], is_input: bool) -> None:
        self._root, self._aliases, self._is_input = root, aliases, is_input
        self._is_looser = False

    def repaired(self) -> dict[str, Any]:
        root = self._repair(self._root)
        return trimming.without_negation(root) if self._is_looser else root  # type: ignore[no-any-return]

    def _repair(self, part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        part = map_children(part, self._repair)
        self._drop_patterns(part)
        if "$ref" in part and not self._leads_somewhere(part["$ref"]):
            self._drop(part, "$ref")
        if part.get("enum") == []:
            self._drop(part, "enum")
        if self._is_input:
            _spell_out_items(part)
            if self._aliases:
                self._rename(part)
        else:
            self._suit_draft_7_validators(part)
        return part

    def _drop(self, part: dict[str, Any], *keywords: str) -> dict[str, Any]:
        dropped = {key: part.pop(key) for key in keywords if key in part}
        self._is_looser |= bool(dropped)
        return dropped

    def _drop_patterns(self, part: dict[str, Any]) -> None:
        rules: dict[str, Any] = {}
        if "pattern" in part and not is_portable(part["pattern"], to_vendors=self._is_input):
            rules |= self._drop(part, "pattern")
        patterns = part.get("patternProperties", ())
        if not all(is_portable(pattern, to_vendors=self._is_input) for pattern in patterns):
            rules |= self._drop(part, "patternProperties", "additionalProperties")
        if rules:
            part |= described(part.get("description", ""), rules)

    def _leads_somewhere(self, reference: str) -> bool:
        for _ in range(_MAX_REFERENCE_CHAIN):
            target = referred(self._root, reference)
            if not (isinstance(target, dict) and "$ref" in target):
                return reference.startswith("#")
            reference = target["$ref"]
        return False

    def _suit_draft_7_validators(self, part: dict[str, Any]) -> None:
        """The TypeScript client 1.x reads every schema as draft 7, with Ajv's additions."""
        if "prefixItems" in part:
            self._drop(part, "items")
        if part.get("minContains") == 0:
            self._drop(part, "contains", "minContains")
        for key, value in list(part.items()):
            is_data = isinstance(value, dict) and (key == "example" or key.startswith("x-"))
            if (
                key in _AJV_KEYWORDS
                or (key == "nullable" and not (value is True and "type" in part))
                or (is_data and _IDENTIFIER.search(json_codec.encode(value)))
            ):
                del part[key]

    def _rename(self, part: dict[str, Any]) -> None:
        def listed(names: Any) -> Any:
            return [self._aliases.get(n, n) for n in names] if isinstance(names, list) else names

        for name, inner in part.get("properties", {}).items():
            if name in self._aliases and inner is not False:
                inner = inner if isinstance(inner, dict) else {}
                told = f"{inner.get('description', '')} Stands for `{name}`."
                part["properties"][name] = inner | {"description": told.strip()}
        for keyword in ("properties", "dependentRequired", "dependentSchemas", "dependencies"):
            if isinstance(part.get(keyword), dict):
                by_name = part[keyword].items()
                part[keyword] = {self._aliases.get(n, n): listed(value) for n, value in by_name}
        if "required" in part:
            part["required"] = listed(part["required"])
        self._drop(part, "propertyNames")


def _spell_out_items(part: dict[str, Any]) -> None:
    """OpenAI and Gemini refuse an array whose `items` is not an object."""
    kind = part.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        if part.get("items") is False:
            part.setdefault("maxItems", len(part.get("prefixItems", ())))
        if not isinstance(part.get("items"), dict):
            part["items"] = {}


def _with_plain_root(root: dict[str, Any], keeps_all_of: bool) -> dict[str, Any]:
    """An object with properties, which is all that vendors take there."""
    if keeps_all_of and "allOf" in root and "2020-12" in root.get("$schema", ""):
        rest = {key: value for key, value in root.items() if key != "allOf"}
        if not _fields({"allOf": root["allOf"]}, root, set())[0]:
            return _with_plain_root(rest, False) | {"allOf": root["allOf"]}
    plain: dict[str, Any] = _inlined(root, root) | {"type": "object"}
    if "$ref" in plain or any(key in plain for key in _REFUSED_AT_THE_ROOT):
        properties, required = _fields(plain, root, set())
        plain.pop("$ref", None)
        plain.pop("unevaluatedProperties", None)
        rules = {key: plain.pop(key) for key in _REFUSED_AT_THE_ROOT if key in plain}
        for key in rules.keys() & {"allOf", *_CHOICES}:
            rules[key] = [_outline(option, root) for option in rules[key]]
        plain |= {"properties": properties} | described(plain.get("description", ""), rules)
        plain |= {"required": required} if required else {}
    return plain


def _fields(
    schema: Any, root: dict[str, Any], within: set[int]
) -> tuple[dict[str, Any], list[str]]:
    """The properties that it or any of its branches declares, and those that it always requires."""
    declared: dict[str, list[Any]] = {}
    required: list[str] = []
    for part in list(applicable([schema], root, ("allOf",), set(within))):
        if not isinstance(part, dict):
            continue
        required += part.get("required", ())
        for name, inner in part.get("properties", {}).items():
            declared.setdefault(name, []).append(inner)
        for options in filter(None, map(part.get, _CHOICES)):
            within.add(id(part))  # each choice is opened once, which also ends any loop
            branches = [_fields(option, root, within) for option in options]
            required += [n for n in branches[0][1] if all(n in needs for _, needs in branches)]
            for name in dict.fromkeys(name for own, _ in branches for name in own):
                forms = [own[name] for own, _ in branches if name in own]
                declared.setdefault(name, []).append(_joined("anyOf", forms))
    properties = {name: _joined("allOf", forms) for name, forms in declared.items()}
    return properties, list(dict.fromkeys(required))


def _joined(keyword: str, schemas: list[Any]) -> Any:
    distinct = list({json_codec.encode(schema): schema for schema in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {keyword: distinct}


def _outline(option: Any, root: dict[str, Any]) -> Any:
    """A branch in short: the names of its properties, and the values that select it."""
    option = _inlined(option, root)
    if not isinstance(option, dict) or "properties" not in option:
        return option
    properties = {
        name: {key: inner[key] for key in ("const", "enum") if key in inner}
        for name, inner in option["properties"].items()
        if isinstance(inner, dict)
    }
    kept = {key: option[key] for key in ("title", "required") if key in option}
    return kept | {"properties": properties}


def _with_typed_params(root: dict[str, Any]) -> dict[str, Any]:
    """Models write JSON text for a param whose type they would have to look up."""

    def typed(param: Any) -> Any:
        if not isinstance(param, dict) or "type" in param:
            return param
        param = _inlined(param, root)
        parts = applicable([param], root, ("allOf",))
        kinds = (part["type"] for part in parts if isinstance(part, dict) and "type" in part)
        return next((param | {"type": kind} for kind in kinds), param)

    if "properties" not in root:
        return root
    return root | {"properties": {name: typed(inner) for name, inner in root["properties"].items()}}


def _inlined(schema: Any, root: dict[str, Any]) -> Any:
    with contextlib.suppress(InexpressibleError, TooLargeError):
        return Inliner(root).flatten(schema)[0]
    return schema


def _without_boolean_properties(root: dict[str, Any]) -> dict[str, Any]:
    """For one of these, the TypeScript client refuses the whole list."""
    if "properties" not in root:
        return root
    spelt_out: dict[str, Any] = {
        name: {} if inner is True else {"not": {}} if inner is False else inner
        for name, inner in root["properties"].items()
    }
    return root | {"properties": spelt_out}


def _without_unused_definitions(root: dict[str, Any]) -> dict[str, Any]:
    """Inlining leaves them behind. One with an anchor can be reached without a pointer."""
    kept = {key: value for key, value in root.items() if key not in _DEFINITIONS}
    definitions = {
        f"#/{keyword}/{name}": (keyword, name, inner)
        for keyword in _DEFINITIONS
        if isinstance(root.get(keyword), dict)
        for name, inner in root[keyword].items()
    }
    texts = {pointer: json_codec.encode(found[2]) for pointer, found in definitions.items()}
    waiting = [pointer for pointer, text in texts.items() if b'"$anchor"' in text]
    waiting += _references(json_codec.encode(kept))
    for pointer in waiting:
        if pointer in definitions:
            keyword, name, inner = definitions.pop(pointer)
            kept.setdefault(keyword, {})[name] = inner
            waiting += _references(texts[pointer])
    return kept


def _references(text: bytes) -> list[str]:
    return [found.decode() for found in re.findall(rb'"\$ref":"([^"]*)"', text)]
