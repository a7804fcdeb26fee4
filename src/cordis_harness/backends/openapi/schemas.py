"""OpenAPI's schemas as JSON Schema 2020-12. Shared ones are converted once, when first needed."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from cordis_harness.backends.loose import items_of, members
from cordis_harness.backends.offer import UnusableError
from cordis_harness.backends.openapi.document import Document, Json
from cordis_protocol.drafts import respell
from cordis_protocol.imported import Definitions, ImportedSchema
from cordis_protocol.subschemas import HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS

Names = frozenset[str]

# These would point at nothing once the schema stands alone, or mean nothing to JSON Schema.
_DROPPED = {"$id", "$schema", "$anchor", "$defs", "definitions", "xml", "externalDocs"}
_DROPPED |= {"$dynamicAnchor", "$dynamicRef", "discriminator", "nullable", "collectionFormat"}
_ANNOTATIONS = ("description", "title", "default", "readOnly", "writeOnly")
_COULD_REFUSE_NULL = {"enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not"}
_BRANCHES = ("allOf", "anyOf", "oneOf")
_RESPELT = {"items", "dependencies", "exclusiveMinimum", "exclusiveMaximum"}
_USUAL_REFERENCE = re.compile(r"#/(?:components/schemas|definitions)/([A-Za-z0-9_.-]+)")
_NONE: Names = frozenset()


class Schemas(Mapping[str, Any]):
    """The schemas of one direction, where a `never_sent` property is not required.

    As a mapping, it holds those that a converted schema refers to.
    """

    def __init__(self, document: Document, never_sent: Literal["readOnly", "writeOnly"]) -> None:
        self._document = document
        self._never_sent = never_sent
        self._sources: dict[str, tuple[Any, Names]] = {}  # by name, with what else it must excuse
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

    def _convert(self, source: Any, excused: Names = _NONE) -> Any:
        """`excused` are the properties that another schema of the same value marks never sent."""
        if not isinstance(source, dict):
            return source
        nullable = source.get("nullable") is True or source.get("x-nullable") is True
        reference = source.get("$ref")
        if reference is not None and self._document.ignores_ref_siblings:
            source = {key: source[key] for key in ("$ref", *_ANNOTATIONS) if key in source}
        if not source.keys().isdisjoint(_BRANCHES) or (reference and len(source) > 1):
            excused |= self._never_sent_in(source)
        schema: Json = {}
        for key, value in source.items():
            if key in _DROPPED or (key.startswith("x-") and key != "x-suggestion"):
                continue
            if key not in HOLD_SCHEMAS:
                schema[key] = value
            elif isinstance(value, list):
                schema[key] = [
                    self._convert(v, excused if key in _BRANCHES else _NONE) for v in value
                ]
            elif key in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                schema[key] = {name: self._convert(inner) for name, inner in value.items()}
            else:
                schema[key] = self._convert(value, excused if key in ("then", "else") else _NONE)
        if isinstance(reference, str):
            schema["$ref"] = self._pointer(reference, excused)
        if isinstance(schema.get("required"), list):
            schema["required"] = self.required(source, excused)
        if not _RESPELT.isdisjoint(schema):
            respell(schema)
        if schema.get("type") == "file":  # Swagger's
            schema["type"] = "string"
        if schema.get("format") == "int-or-string":  # Kubernetes' documents give only one type
            schema["type"] = ["string", "integer"]
        if nullable:
            _allow_null(schema)
        return schema

    def _pointer(self, reference: str, excused: Names) -> str:
        """A broken reference is left for ImportedSchema, which drops it with a note."""
        try:
            target = self._document.at(reference)
            if isinstance(target, dict) and "$ref" in target:
                self._document.resolve(target)
        except UnusableError:
            return reference.replace("#/$defs/", "#/%24defs/")  # or it would pass for one of ours
        if excused:
            family = list(self._family(target, _BRANCHES))
            excused &= {str(name) for s in family for name in items_of(s.get("required"))}
            excused -= self._never_sent_in(target)
        usual = _USUAL_REFERENCE.fullmatch(reference)
        if usual and not excused:
            name = usual[1]
        else:
            mark = hashlib.sha256(repr((reference, sorted(excused))).encode()).hexdigest()[:8]
            name = f"{re.sub('[^A-Za-z0-9_.-]', '_', reference.rpartition('/')[2])}_{mark}"
        self._sources[name] = target, excused
        return f"#/$defs/{name}"

    def _never_sent_in(self, schema: Any) -> Names:
        return frozenset(
            name
            for part in self._family(schema, ("allOf",))
            for name, field in members(part, "properties").items()
            if self._is_never_sent(field)
        )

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


def _allow_null(schema: Json) -> None:
    if not schema.keys().isdisjoint(_COULD_REFUSE_NULL):
        inner = {key: schema.pop(key) for key in list(schema) if key not in _ANNOTATIONS}
        schema["anyOf"] = [inner, {"type": "null"}]
    elif "type" in schema and "null" not in (types := items_of(schema["type"]) or [schema["type"]]):
        schema["type"] = [*types, "null"]
