"""OpenAPI's schemas as JSON Schema 2020-12. Shared ones are converted once, when first needed."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from cordis_harness.backends.loose import items_of, members
from cordis_harness.backends.offer import UnusableError
from cordis_harness.backends.openapi import dialect
from cordis_harness.backends.openapi.document import Document, Json
from cordis_protocol.imported import Definitions, ImportedSchema
from cordis_protocol.subschemas import HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS

Names = frozenset[str]

# These would point at nothing once the schema stands alone, or mean nothing to JSON Schema.
_DROPPED = {"$id", "$schema", "$anchor", "$defs", "definitions", "xml", "externalDocs"}
_DROPPED |= {"$dynamicAnchor", "$dynamicRef", "discriminator", "nullable", "collectionFormat"}
_BRANCHES = ("allOf", "anyOf", "oneOf")
_USUAL_REFERENCE = re.compile(r"#/(?:components/schemas|definitions)/([A-Za-z0-9_.-]+)")
_NONE: Names = frozenset()


class _Beside(NamedTuple):
    """What the other schemas of the same value say of its properties."""

    never_sent: Names = _NONE
    declared: Names = _NONE


_ALONE = _Beside()


class Schemas(Mapping[str, Any]):
    """The schemas of one direction, where a `never_sent` property is not required.

    As a mapping, it holds those that a converted schema refers to.
    """

    def __init__(self, document: Document, never_sent: Literal["readOnly", "writeOnly"]) -> None:
        self._document = document
        self._never_sent = never_sent
        self._sources: dict[str, tuple[Any, _Beside]] = {}  # by name
        self._definitions = Definitions(self, f"{document.digest} {never_sent}")
        self._outputs: dict[tuple[int, ...], tuple[list[Any], ImportedSchema]] = {}

    def __getitem__(self, name: str) -> Any:
        return self._convert(*self._sources[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def input(self, schema: Json) -> ImportedSchema:
        return ImportedSchema(self._convert(schema), self._definitions, is_input=True)

    def output(self, choices: list[Any]) -> ImportedSchema:
        """One instance for all the operations that answer with the same schemas."""
        key = tuple(map(id, choices))
        if key not in self._outputs:
            source = {"anyOf": choices} if choices[1:] else next(iter(choices), {})
            # Holding `choices` keeps their ids from being used again.
            self._outputs[key] = choices, ImportedSchema(self._convert(source), self._definitions)
        return self._outputs[key][1]

    def required(self, schema: Json, excused: Names = _NONE) -> list[Any]:
        fields = members(schema, "properties")
        return [
            name
            for name in items_of(schema.get("required"))
            if not isinstance(name, str)
            or not (name in excused or self._is_never_sent(fields.get(name)))
        ]

    def declared_in(self, schema: Any) -> set[str]:
        """The properties that it or any of its branches names."""
        return {n for part in self._family(schema, _BRANCHES) for n in members(part, "properties")}

    def _convert(self, source: Any, beside: _Beside = _ALONE) -> Any:
        if not isinstance(source, dict):
            return source
        nullable = source.get("nullable") is True or source.get("x-nullable") is True
        reference = source.get("$ref")
        if reference is not None and self._document.ignores_ref_siblings:
            source = {key: source[key] for key in ("$ref", *dialect.ANNOTATIONS) if key in source}
        is_composed = not source.keys().isdisjoint(_BRANCHES) or (reference and len(source) > 1)
        if is_composed:
            own = self._said_by(source)
            beside = _Beside(beside.never_sent | own.never_sent, beside.declared | own.declared)
        schema: Json = {}
        for key, value in source.items():
            if key in _DROPPED or (key.startswith("x-") and key != "x-suggestion"):
                continue
            if key not in HOLD_SCHEMAS:
                schema[key] = value
            elif isinstance(value, list):
                schema[key] = [
                    self._convert(v, beside if key in _BRANCHES else _ALONE) for v in value
                ]
            elif key in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                schema[key] = {name: self._convert(inner) for name, inner in value.items()}
            else:
                schema[key] = self._convert(value, beside if key in ("then", "else") else _ALONE)
        if isinstance(reference, str):
            schema["$ref"] = self._pointer(reference, beside)
        if isinstance(schema.get("required"), list):
            schema["required"] = self.required(source, beside.never_sent)
        # Generators close each class of a hierarchy, which no value of a subclass could satisfy.
        if schema.get("additionalProperties") is False and (is_composed or beside.declared):
            fields = members(schema, "properties")
            others = (beside.declared | self.declared_in(source)) - fields.keys()
            schema["properties"] = fields | {name: {} for name in sorted(others)}
        dialect.translate(schema, nullable=nullable)
        return schema

    def _pointer(self, reference: str, beside: _Beside) -> str:
        """A broken reference is left for ImportedSchema, which drops it with a note."""
        try:
            target = self._document.at(reference)
            if isinstance(target, dict) and "$ref" in target:
                self._document.resolve(target)
        except UnusableError:
            return reference.replace("#/$defs/", "#/%24defs/")  # or it would pass for one of ours
        if beside != _ALONE:
            beside = self._what_changes(target, beside)
        usual = _USUAL_REFERENCE.fullmatch(reference)
        if usual and beside == _ALONE:
            name = usual[1]
        else:
            mark = hashlib.sha256(repr((reference, *map(sorted, beside))).encode()).hexdigest()[:8]
            name = f"{re.sub('[^A-Za-z0-9_.-]', '_', reference.rpartition('/')[2])}_{mark}"
        self._sources[name] = target, beside
        return f"#/$defs/{name}"

    def _what_changes(self, target: Any, beside: _Beside) -> _Beside:
        """The part of `beside` for which a shared schema needs a copy of its own."""
        family, own = list(self._family(target, _BRANCHES)), self._said_by(target)
        required = {str(name) for part in family for name in items_of(part.get("required"))}
        is_closed = any(part.get("additionalProperties") is False for part in family)
        return _Beside(
            (beside.never_sent & required) - own.never_sent,
            beside.declared - own.declared if is_closed else _NONE,
        )

    def _said_by(self, schema: Any) -> _Beside:
        parts = self._family(schema, ("allOf",))
        fields = [field for part in parts for field in members(part, "properties").items()]
        never_sent = frozenset(name for name, field in fields if self._is_never_sent(field))
        return _Beside(never_sent, frozenset(name for name, _ in fields))

    def _is_never_sent(self, field: Any) -> bool:
        if isinstance(field, dict) and "$ref" not in field and "allOf" not in field:
            return field.get(self._never_sent) is True
        return any(part.get(self._never_sent) is True for part in self._family(field, ("allOf",)))

    def _family(self, schema: Any, keywords: tuple[str, ...]) -> Iterator[Json]:
        """The schema, and those that it leads to through `$ref` and `keywords`."""
        seen = set()
        for part in (waiting := [schema]):
            if isinstance(part, dict) and id(part) not in seen:
                seen.add(id(part))
                yield part
                waiting += [branch for key in keywords for branch in items_of(part.get(key))]
                if isinstance(reference := part.get("$ref"), str):
                    try:
                        waiting.append(self._document.at(reference))
                    except UnusableError:
                        continue
