"""What a JSON Schema says about the values at a path. Where it is unclear, nothing is claimed."""

from collections.abc import Iterator
from typing import Any

from cordis_harness.expressions.paths import JSON_TYPES, Step, json_type
from cordis_protocol import json_codec
from cordis_protocol.names import did_you_mean, near_miss
from cordis_protocol.schema import Schema
from cordis_protocol.subschemas import IN_PLACE, applicable, referred

_MAY_APPLY = IN_PLACE - {"if", "not"}
_WRITTEN = "(written)"
_MAX_DEPTH = 100  # a chain of references may be longer than the stack


class UndeclaredError(Exception):
    """A path that a schema lacks. The message continues a sentence that names the schema."""


class Shape:
    """A schema in normal form, with the `root` of its `$ref`s. A subschema may be a Shape."""

    def __init__(self, schema: Any, root: Any = None, dialect: type[Schema] = Schema) -> None:
        self.schema = schema
        self.root = root
        self._dialect = dialect  # a part is validated as leniently as its whole

    @classmethod
    def of(cls, schema: Schema) -> "Shape":
        return cls(schema.normal, schema.normal, type(schema))

    @classmethod
    def of_text(cls, text: str) -> "Shape":
        """Of text that the pipeline's author wrote out."""
        return cls({"type": "string", "const": text, _WRITTEN: True})

    @property
    def types(self) -> frozenset[str]:
        """The types that a value may have. A number may be whole, so it counts as both."""
        return self._types({}, 0)

    @property
    def texts(self) -> frozenset[str] | None:
        """The texts that a value may be; None if they are not listed."""
        return self._texts({}, 0)

    @property
    def format(self) -> str | None:
        """That of its text, if all text that it may be has the same."""
        parts = [part for _, part in self._parts() if "type" in part or "format" in part]
        texts = [part for part in parts if "string" in part.get("type", "string")]
        formats = {part.get("format") for part in texts}
        return formats.pop() if len(formats) == 1 else None

    @property
    def written(self) -> list[str]:
        return [part["const"] for _, part in self._parts() if _WRITTEN in part]

    def refusal_of(self, text: str) -> str | None:
        texts = sorted(self.texts or ())
        if not texts or text in texts:
            return None
        hint = did_you_mean(text, texts) or did_you_mean(text.lower(), texts)
        return f"{text!r} is not one of {', '.join(texts[:20])}{hint}"

    def includes(self, other: "Shape") -> bool:
        return any(part is other.schema for _, part in self._parts())

    @property
    def fields(self) -> list[str]:
        return list(
            {name: None for _, part in self._parts() for name in part.get("properties", ())}
        )

    @property
    def required(self) -> list[str]:
        """The fields that every branch requires."""
        return [name for _, part in self._parts(certain=True) for name in part.get("required", ())]

    @property
    def is_closed(self) -> bool:
        return any(
            part.get("additionalProperties") is False and "patternProperties" not in part
            for _, part in self._parts(certain=True)
        )

    def keyword(self, name: str) -> Any:
        return next((part[name] for _, part in self._parts(certain=True) if name in part), None)

    def declared(self, step: Step) -> "Shape | None":
        """A field that is declared by name, or a list's items."""
        found = []
        for shape, part in self._parts():
            if isinstance(step, str):
                if step in part.get("properties", ()):
                    found.append(shape._within(part["properties"][step]))
            elif "prefixItems" in part:
                return ANYTHING
            elif "items" in part:
                found.append(shape._within(part["items"]))
        return (found[0] if len(found) == 1 else Shape({"anyOf": found})) if found else None

    def certain(self, step: Step) -> "Shape | None":
        """Like `declared`, but only a schema that applies whatever else the value holds."""
        kind = "array" if isinstance(step, int) else "object"
        for shape, part in self._parts(certain=True):
            if step in part.get("properties", ()):
                return shape._within(part["properties"][step])
            if kind == "array" and "items" in part and "prefixItems" not in part:
                return shape._within(part["items"])
            branches = [b for b in map(shape._within, part.get("anyOf", ())) if kind in b.types]
            if len(branches) == 1 and not branches[0].includes(self):  # such as "this, or null"
                return branches[0].certain(step)
        return None

    def validator(self) -> Schema | None:
        """For a part of one schema. None if it takes anything, or cannot stand alone."""
        if not self.schema or not isinstance(self.schema, dict):
            return None
        source = self.schema
        if b'"$ref"' in json_codec.encode(source):
            source = source | {"$defs": self.root.get("$defs", {})}
        return None if b'"$ref":"#"' in json_codec.encode(source) else self._dialect(source)

    def member(self, step: Step) -> "Shape":
        """The shape of a field or an item. Raises UndeclaredError."""
        if found := self.declared(step):
            return found
        types = self.types
        if step == "length" and types & {"array", "string"}:
            return ANYTHING if "object" in types else Shape({"type": "integer"})
        if ("array" if isinstance(step, int) else "object") not in types:
            what = f"item {step}" if isinstance(step, int) else f"field {step!r}"
            form = f"`[{step}]`" if str(step).isdigit() else f"`.map(x, x.{step})` or `[0].{step}`"
            if step in ("size", "count", "len") or near_miss(str(step), ["length"]):
                form = "`.size()` for the number of items"
            advice = f"; write {form}" if "array" in types else ""
            raise UndeclaredError(f"has {named(types)} there, which has no {what}{advice}")
        if isinstance(step, str) and not self.may_have(step):
            fields = self.fields
            hint = _by_words(step, fields) or did_you_mean(step, fields)
            listed = f"; it has {', '.join(fields[:20])}"
            raise UndeclaredError(f"does not declare {step!r}{hint or listed}")
        return ANYTHING

    def may_have(self, name: str) -> bool:
        """Of a field that is not declared: whether the schema leaves room for it on purpose."""
        return not self.fields or any(
            part.get("additionalProperties") not in (None, False)
            or part.get("unevaluatedProperties") not in (None, False)
            or "patternProperties" in part
            or name in part.get("required", ())
            for _, part in self._parts()
        )

    def _within(self, schema: Any) -> "Shape":
        return schema if isinstance(schema, Shape) else Shape(schema, self.root, self._dialect)

    def _parts(
        self, *, certain: bool = False, seen: set[int] | None = None
    ) -> Iterator[tuple["Shape", dict[str, Any]]]:
        """Each schema that may apply to this same value, or only those that always do."""
        seen = set() if seen is None else seen
        for part in applicable(
            [self.schema], self.root, ["allOf"] if certain else _MAY_APPLY, seen
        ):
            if isinstance(part, Shape):
                yield from part._parts(certain=certain, seen=seen)
            elif isinstance(part, dict):
                yield self, part

    def _types(self, known: dict[int, frozenset[str]], depth: int) -> frozenset[str]:
        schema = self.schema
        if not isinstance(schema, dict) or id(schema) in known or depth > _MAX_DEPTH:
            return known.get(id(schema), JSON_TYPES)
        types = known[id(schema)] = JSON_TYPES
        if own := schema.get("type"):
            types = frozenset([own] if isinstance(own, str) else own)
            types |= {"integer"} if "number" in types else set()
        elif (listed := _listed(schema)) is not None:
            types = frozenset(map(json_type, listed))
            types |= {"integer"} if "number" in types else set()
        for group in self._groups():
            types &= {t for part in group for t in part._types(known, depth + 1)}
        known[id(schema)] = types
        return types

    def _texts(self, known: dict[int, frozenset[str] | None], depth: int) -> frozenset[str] | None:
        schema = self.schema
        if not isinstance(schema, dict) or id(schema) in known or depth > _MAX_DEPTH:
            return known.get(id(schema))
        known[id(schema)] = None
        listed = _listed(schema) if "string" in self.types else []
        limits = [] if listed is None else [frozenset(v for v in listed if isinstance(v, str))]
        for group in self._groups():
            each = [part._texts(known, depth + 1) for part in group]
            if None not in each:
                limits.append(frozenset(text for texts in each for text in texts or ()))
        texts = known[id(schema)] = frozenset.intersection(*limits) if limits else None
        return texts

    def _groups(self) -> list[list["Shape"]]:
        """A value matches at least one schema of each."""
        schema = self.schema
        groups = [[part] for part in schema.get("allOf", ())]
        groups += [schema[key] for key in ("anyOf", "oneOf") if key in schema]
        groups += [[referred(self.root, schema["$ref"])]] if "$ref" in schema else []
        return [list(map(self._within, group)) for group in groups]


def _listed(schema: dict[str, Any]) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


ANYTHING = Shape({})


def spelled(types: frozenset[str]) -> list[str]:
    return sorted(types - {"integer"} if "number" in types else types)


def named(types: frozenset[str]) -> str:
    return f"the type {' or '.join(spelled(types))}"


def _by_words(name: str, fields: list[str]) -> str:
    """Finds a name whose words are in another order, which looks far off letter by letter."""
    words = sorted(name.split("_"))
    same = [field for field in fields if sorted(field.split("_")) == words]
    return f"; did you mean {same[0]!r}?" if same else ""
