"""What a JSON Schema says about the values at a path. Where it is unclear, nothing is claimed."""

from collections.abc import Iterator
from typing import Any

from cordis_harness.expressions.paths import Step
from cordis_protocol.names import did_you_mean
from cordis_protocol.subschemas import referred

_ALL_TYPES = frozenset(("null", "boolean", "integer", "number", "string", "array", "object"))
_CHOICES = ("anyOf", "oneOf")


class UndeclaredError(Exception):
    """The message continues a sentence that starts with the schema's name."""


class Shape:
    """`root` is the schema in which `$ref`s are found. A subschema may itself be a Shape."""

    def __init__(self, schema: Any, root: Any = None) -> None:
        self.schema = schema
        self.root = root

    @classmethod
    def of(cls, schema: Any) -> "Shape":
        return cls(schema, schema)

    @property
    def types(self) -> frozenset[str]:
        """Those that a value may have. A number may well be whole, so it counts as both."""
        return self._types({})

    @property
    def fields(self) -> list[str]:
        return list(
            {name: None for _, part in self._parts() for name in part.get("properties", ())}
        )

    @property
    def required(self) -> list[str]:
        """In every case."""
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
                found += [shape._within(part["properties"][step])] if _has(part, step) else []
            elif "prefixItems" in part or isinstance(part.get("items"), list):
                return ANYTHING
            elif "items" in part:
                found.append(shape._within(part["items"]))
        return (found[0] if len(found) == 1 else Shape({"anyOf": found})) if found else None

    def member(self, step: Step) -> "Shape":
        """Raises UndeclaredError."""
        if found := self.declared(step):
            return found
        types = self.types
        if step == "length" and types & {"array", "string"}:
            return ANYTHING if "object" in types else Shape({"type": "integer"})
        if ("array" if isinstance(step, int) else "object") not in types:
            what = f"item {step}" if isinstance(step, int) else f"field {step!r}"
            raise UndeclaredError(f"has {named(types)} there, which has no {what}")
        takes_others = any(
            part.get("additionalProperties") not in (None, False)
            or part.get("unevaluatedProperties") not in (None, False)
            or "patternProperties" in part
            or step in part.get("required", ())
            for _, part in self._parts()
        )
        if isinstance(step, str) and (fields := self.fields) and not takes_others:
            hint = _by_words(step, fields) or did_you_mean(step, fields)
            listed = f"; it has {', '.join(fields[:20])}"
            raise UndeclaredError(f"does not declare {step!r}{hint or listed}")
        return ANYTHING

    def _within(self, schema: Any) -> "Shape":
        return schema if isinstance(schema, Shape) else Shape(schema, self.root)

    def _always(self) -> list["Shape"]:
        """The other schemas that a value must match as well."""
        found = [self._within(schema) for schema in self.schema.get("allOf", ())]
        if "$ref" in self.schema:
            found.append(self._within(referred(self.root, self.schema["$ref"], _UNFOLLOWED)))
        return found

    def _parts(self, *, certain: bool = False) -> Iterator[tuple["Shape", dict[str, Any]]]:
        """Each schema that may speak of this same value, or only those that always do."""
        waiting, seen = [self], set()
        for shape in waiting:
            schema = shape.schema
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            yield shape, schema
            waiting += shape._always()
            if not certain:
                options = [option for key in _CHOICES for option in schema.get(key, ())]
                options += [schema.get("then"), schema.get("else")]
                waiting += map(
                    shape._within, [*options, *schema.get("dependentSchemas", {}).values()]
                )

    def _types(self, known: dict[int, frozenset[str]]) -> frozenset[str]:
        schema = self.schema
        if not isinstance(schema, dict) or id(schema) in known:
            return known.get(id(schema), _ALL_TYPES)
        types = known[id(schema)] = _ALL_TYPES
        if own := schema.get("type"):
            types = frozenset([own] if isinstance(own, str) else own)
            types |= {"integer"} if "number" in types else set()
        for shape in self._always():
            types &= shape._types(known)
        for key in _CHOICES:
            if key in schema:
                types &= {t for option in schema[key] for t in self._within(option)._types(known)}
        known[id(schema)] = types
        return types


ANYTHING = Shape({})


def spelled(types: frozenset[str]) -> list[str]:
    return sorted(types - {"integer"} if "number" in types else types)


def named(types: frozenset[str]) -> str:
    return f"the type {' or '.join(spelled(types))}"


def _has(part: dict[str, Any], name: str) -> bool:
    return name in part.get("properties", ())


def _by_words(name: str, fields: list[str]) -> str:
    """Finds a name whose words are in another order, which looks far off letter by letter."""
    words = sorted(name.split("_"))
    same = [field for field in fields if sorted(field.split("_")) == words]
    return f"; did you mean {same[0]!r}?" if same else ""


_UNFOLLOWED = {"additionalProperties": True}
