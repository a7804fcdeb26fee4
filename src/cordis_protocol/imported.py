"""A schema imported from an MCP server or an OpenAPI document: a description, and no contract.

Formats are not asserted, a value may fit several `oneOf` branches, and a mistake costs only its
keyword. Nothing is compiled before it is needed, and only so much stays compiled.
"""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from cordis_protocol import json_codec
from cordis_protocol.drafts import normalise
from cordis_protocol.joint import Joints
from cordis_protocol.repair import repaired
from cordis_protocol.schema import Schema, compiled, decoded
from cordis_protocol.subschemas import CONDITIONS, map_children
from cordis_protocol.validator import CheckedElsewhere, SchemaError, Validator, publishable

_OUTLINE_BYTES = 64 << 10  # preparing to explain by so much takes about 15 ms
_REFERENCE = re.compile(rb'"\$ref":"#/\$defs/([\w.-]+)')


class Definitions:
    """The schemas that a document's methods share, held once.

    Each is in normal form, and is referred to as `#/$defs/NAME`. `schemas` may be lazy.
    """

    def __init__(self, schemas: Mapping[str, Any], digest: str) -> None:
        self.digest = digest
        self.notes: dict[str, list[str]] = {}  # of those that were repaired
        self.given = schemas
        self.joints = Joints()
        self._prepared: dict[str, tuple[Any, list[str]]] = {}

    def reached_from(self, schema: Any) -> dict[str, Any]:
        return self._reached(references_of(schema))

    def _reached(self, names: Iterable[str]) -> dict[str, Any]:
        reached: dict[str, Any] = {}
        for name in (waiting := list(names)):
            if name not in reached:
                if name not in self._prepared:
                    schema = _relaxed(self.given.get(name, {}))
                    # Another thread may have prepared and repaired it meanwhile.
                    self._prepared.setdefault(name, (schema, references_of(schema)))
                reached[name], references = self._prepared[name]
                waiting += references
        return reached

    def repair(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.notes:
                schema, notes = _repaired_alone(self._prepared[name][0])
                self._prepared[name] = schema, references_of(schema)
                self.notes[name] = notes  # last, as another thread may go by it

    def valid(self, names: list[str]) -> dict[str, Any]:
        """These and all that they lead to, each repaired on its own."""
        self.repair(self._reached(names))
        return self._reached(names)


class ImportedSchema(Schema):
    """`source` may be anything. With `definitions` it is in normal form, and has no `$defs`."""

    def __init__(
        self, source: Any, definitions: Definitions | None = None, *, is_input: bool = False
    ) -> None:
        source = {} if source is None else source
        self.text = json_codec.encode(source)
        self.digest = json_codec.digest([source, definitions and definitions.digest])
        self._definitions, self._is_input = definitions, is_input
        self._notes: tuple[str, ...] = ()

    @property
    def source(self) -> Any:
        """As it was written, less its mistakes."""
        return self._validator.published if self._definitions else self._repaired

    @decoded
    def _repaired(self) -> Any:
        schema, notes = repaired(self._root())
        self._notes = self._notes or tuple(notes)
        return schema

    @property
    def published(self) -> Any:
        return self.source

    @property
    def normal(self) -> Any:
        return self._validator.published if self._definitions else self._normal

    @decoded
    def _normal(self) -> Any:
        try:
            copy = json_codec.decode_trusted(json_codec.encode(self.source))
            return publishable(_relaxed(normalise(copy)))
        except SchemaError as error:
            return self._unchecked(error)

    @property
    def notes(self) -> list[str]:
        """What is ignored, and why."""
        self.source  # noqa: B018 (they are found on the way)
        return list(self._notes)

    def as_given(self) -> tuple[Any, Mapping[str, Any]]:
        return super().as_given()[0], self._definitions.given if self._definitions else {}

    def apart(self) -> tuple[Any, Definitions] | None:
        """Its own part and the definitions that it shares, if any, without compiling them."""
        if self._definitions is None:
            return None
        return _repaired_alone(_relaxed(self._root()))[0], self._definitions

    @compiled
    def _validator(self) -> Validator:
        try:
            if self._definitions:
                return self._with_definitions(self._definitions)
            return _lenient(self._normal)
        except SchemaError as error:
            return _lenient(self._unchecked(error))

    def _unchecked(self, error: SchemaError) -> Any:
        self._notes = tuple(dict.fromkeys((*self._notes, f"it is not checked, as it is {error}")))
        return {"type": "object"} if self._is_input else {}

    def _root(self) -> Any:
        source = self.as_given()[0]
        if not self._is_input or (isinstance(source, dict) and source.get("type") == "object"):
            return source
        return {**source, "type": "object"} if isinstance(source, dict) else {"type": "object"}

    def _with_definitions(self, definitions: Definitions) -> Validator:
        def whole(root: Any) -> Validator:
            reached = definitions.reached_from(root)
            if not reached:
                return _lenient(root)
            source = {**root, "$defs": reached}
            if self._is_input:
                return _lenient(source)

            def outline() -> Any:  # an answer's schema may reach most of its document
                return {**root, "$defs": _nearest(reached)}

            if check := definitions.joints.check(self.digest, root, reached):
                return CheckedElsewhere(source, check, outline, len(self.text) + _OUTLINE_BYTES)
            return _lenient(source, outline=outline)

        root, own_notes = _relaxed(self._root()), list[str]()
        try:
            validator = whole(root)
        except SchemaError:
            root, own_notes = _repaired_alone(root)
            definitions.repair(definitions.reached_from(root))
            validator = whole(root)
        names = definitions.reached_from(root) if definitions.notes else ()
        shared = [f"{name}: {note}" for name in names for note in definitions.notes.get(name, ())]
        self._notes = (*own_notes, *shared)
        return validator


_lenient = functools.partial(Validator, asserts_formats=False)


def references_of(schema: Any) -> list[str]:
    return [name.decode() for name in dict.fromkeys(_REFERENCE.findall(json_codec.encode(schema)))]


def _nearest(definitions: dict[str, Any]) -> dict[str, Any]:
    """Only so many of the first keep their terms. The others allow anything."""
    kept, size = dict.fromkeys(definitions, True), 0
    for name, schema in definitions.items():
        if (size := size + len(json_codec.encode(schema))) > _OUTLINE_BYTES:
            break
        kept[name] = schema
    return kept


def _repaired_alone(schema: Any) -> tuple[Any, list[str]]:
    """For one whose definitions are elsewhere."""
    if not isinstance(schema, dict):
        return repaired(schema)
    whole, notes = repaired({**schema, "$defs": {name: {} for name in references_of(schema)}})
    return {key: value for key, value in whole.items() if key != "$defs"}, notes


def _relaxed(schema: Any) -> Any:
    return _relax(schema) if b'"oneOf"' in json_codec.encode(schema) else schema


def _relax(inner: Any) -> Any:
    if not isinstance(inner, dict):
        return inner
    inner = map_children(inner, _relax) | {k: inner[k] for k in CONDITIONS if k in inner}
    if "oneOf" in inner and "anyOf" not in inner:
        inner["anyOf"] = inner.pop("oneOf")
    elif "oneOf" in inner:
        inner["allOf"] = [{"anyOf": inner.pop("oneOf")}, {"allOf": inner.get("allOf", [{}])}]
    return inner
