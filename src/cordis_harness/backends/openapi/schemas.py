"""OpenAPI's schemas as self-contained JSON Schema 2020-12."""

from dataclasses import dataclass
from typing import Any, Literal

from cordis_harness.backends.loose import items_of, members
from cordis_harness.backends.offer import UnusableError
from cordis_harness.backends.openapi.document import Document
from cordis_protocol import json_codec
from cordis_protocol.drafts import definition_name, respell
from cordis_protocol.findings import ConfigError
from cordis_protocol.subschemas import subschemas

# Each method carries all that its schemas refer to, which in some documents is nearly everything.
MAX_SCHEMA_BYTES = 32 * 1024 * 1024
_MAX_DEPTH = json_codec.MAX_DEPTH - 8  # room for the messages that carry it
# These would point at nothing once the schema stands alone, or mean nothing to JSON Schema.
_DROPPED = {"$id", "$schema", "$anchor", "$defs", "definitions", "xml", "externalDocs"}
_BESIDE_A_3_0_REF = {"$ref", "description", "title", "default", "readOnly", "writeOnly"}
_COULD_REFUSE_NULL = {"enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not"}


@dataclass(frozen=True)
class _Converted:
    schema: Any
    references: list[str]
    size: int


class Schemas:
    """Converts the schemas of one direction, where a `never_sent` property is not required."""

    def __init__(self, document: Document, never_sent: Literal["readOnly", "writeOnly"]) -> None:
        self._document = document
        self._never_sent = never_sent
        self._definitions: dict[str, _Converted] = {}  # by reference
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()
        self._size = 0

    def standalone(self, schema: Any) -> Any:
        root = self._convert(schema)
        needed: dict[str, _Converted] = {}
        pending = root.references.copy()
        while pending:
            if (reference := pending.pop()) not in needed:
                if reference not in self._definitions:
                    self._definitions[reference] = self._convert(self._document.at(reference))
                needed[reference] = self._definitions[reference]
                pending += needed[reference].references
        self._size += root.size + sum(definition.size for definition in needed.values())
        if self._size > MAX_SCHEMA_BYTES:
            raise ConfigError(
                f"its operations' schemas come to more than {MAX_SCHEMA_BYTES} bytes; "
                "choose some with `include`"
            )
        definitions = {self._names[reference]: d.schema for reference, d in needed.items()}
        return {**root.schema, "$defs": definitions} if needed else root.schema

    def required(self, schema: dict[str, Any]) -> list[Any]:
        return [
            name
            for name in items_of(schema.get("required"))
            if not self._is_never_sent(members(schema, "properties", str(name)))
        ]

    def _is_never_sent(self, schema: dict[str, Any]) -> bool:
        return bool((schema | self._document.resolve(schema)).get(self._never_sent))

    def _convert(self, source: Any) -> _Converted:
        text = json_codec.encode(source)
        copy, references = json_codec.decode_trusted(text), []
        for _, schema in subschemas(copy):
            self._modernise(schema)
            if isinstance(reference := schema.get("$ref"), str):
                references.append(reference)
                schema["$ref"] = f"#/$defs/{self._name(reference)}"
        if json_codec.deeper_than(copy, _MAX_DEPTH):
            raise UnusableError(f"a schema is nested more than {_MAX_DEPTH} levels deep")
        return _Converted(copy, references, len(text))

    def _modernise(self, schema: dict[str, Any]) -> None:
        nullable = schema.pop("nullable", None) is True
        siblings_ignored = self._document.is_3_0 and "$ref" in schema
        for key in list(schema):
            is_foreign = key.startswith("x-") and key != "x-suggestion"
            if key in _DROPPED or is_foreign or (siblings_ignored and key not in _BESIDE_A_3_0_REF):
                del schema[key]
        respell(schema)
        # The discriminator chooses the branch, so authors often let the branches overlap.
        if schema.pop("discriminator", None) and "oneOf" in schema and "anyOf" not in schema:
            schema["anyOf"] = schema.pop("oneOf")
        if isinstance(schema.get("required"), list):
            schema["required"] = self.required(schema)
        if nullable:
            _allow_null(schema)

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            self._names[reference] = definition_name(reference, self._taken)
        return self._names[reference]


def _allow_null(schema: dict[str, Any]) -> None:
    if not schema.keys().isdisjoint(_COULD_REFUSE_NULL):
        outside = ("description", "title", "default", "readOnly", "writeOnly")
        inner = {key: schema.pop(key) for key in list(schema) if key not in outside}
        schema["anyOf"] = [inner, {"type": "null"}]
    elif isinstance(schema.get("type"), str) and schema["type"] != "null":
        schema["type"] = [schema["type"], "null"]
