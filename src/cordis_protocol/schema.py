"""A compiled JSON Schema that says where a value is wrong and how to fix it."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import jsonschema_rs

from cordis_protocol import json_codec
from cordis_protocol.drafts import normalise
from cordis_protocol.names import did_you_mean, near_names, shorten
from cordis_protocol.unique_items import UniqueItems

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_MAX_EXPLAINED_VALUES = 10_000
_MAX_EXPLAINED_DEPTH = 8
_BACKTRACK_LIMIT = 100_000
_TYPE_ADVICE = 'a type is object, array, string, number, integer, boolean or, in quotes, "null"'
_LIMIT_ADVICE = {
    "maxLength": "use at most {} characters",
    "minLength": "use at least {} characters",
    "maximum": "use a number no greater than {}",
    "minimum": "use a number no less than {}",
    "exclusiveMaximum": "use a number below {}",
    "exclusiveMinimum": "use a number above {}",
    "multipleOf": "use a multiple of {}",
    "maxItems": "send at most {} items",
    "minItems": "send at least {} items",
    "enum": "use one of {}",
    "const": "use {}",
    "pattern": "use text that matches {}",
    "format": "use the format {}",
    "type": "use the type {}",
}


class SchemaError(ValueError):
    def __init__(self, message: str, place: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.place = place


@dataclass(frozen=True)
class Problem:
    """A validation error. It never quotes the value, so it is safe to log and to show."""

    path: str  # a JSON pointer
    message: str
    suggestion: str
    keyword: str = ""

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class Schema:
    def __init__(self, source: Any) -> None:
        self.source = source
        text = json_codec.encode(source)
        self._validator, read_as_draft_7 = _compile(text)
        self.accepts = self._validator.is_valid
        # For readers who would otherwise take a draft 7 schema for 2020-12.
        self.published = {"$schema": DRAFT_7, **source} if read_as_draft_7 else source
        self._has_choices = b'anyOf"' in text or b'oneOf"' in text
        self._may_recur = b'$ref"' in text or b'Ref"' in text

    @functools.cached_property
    def normal(self) -> Any:
        """The form to read, whatever the draft; see `drafts`. It is shared, so never change it."""
        return normal_form(self.source)

    @functools.cached_property
    def digest(self) -> str:
        return json_codec.digest(self.source)

    def problem(self, value: Any) -> Problem | None:
        if self.accepts(value):
            return None
        if not self._too_costly_to_explain(value):
            try:
                self._validator.validate(value)
            except jsonschema_rs.ValidationError as error:
                return self._explain(_most_specific(error))
        return Problem("", "the value does not match the schema", "compare it with the schema")

    def _too_costly_to_explain(self, value: Any) -> bool:
        """Under a choice the validator keeps every error of every branch, at every level."""
        return self._has_choices and (
            json_codec.has_more_values(value, _MAX_EXPLAINED_VALUES)
            or (self._may_recur and json_codec.deeper_than(value, _MAX_EXPLAINED_DEPTH))
        )

    def _explain(self, error: jsonschema_rs.ValidationError) -> Problem:
        path = list(error.instance_path)
        owner = _at(self.source, error.schema_path[:-1])
        keyword = error.schema_path[-1] if error.schema_path else ""
        properties = owner.get("properties", {})
        advice = "compare it with the schema"
        match error.kind:
            case jsonschema_rs.ValidationErrorKind.Required(name):
                path.append(name)
                given = error.instance if isinstance(error.instance, dict) else {}
                undeclared = [key for key in itertools.islice(given, 100) if key not in properties]
                near = near_names(name, undeclared, limit=1)
                advice = f"rename {shorten(near[0])!r} to {name!r}" if near else f"add {name!r}"
                owner = {**owner, **_at(properties, [name])}
            case jsonschema_rs.ValidationErrorKind.AdditionalProperties(unexpected):
                path.append(unexpected[0])
                advice = (
                    f"remove {shorten(unexpected[0])!r}{did_you_mean(unexpected[0], properties)}"
                )
            case _ if keyword in _LIMIT_ADVICE and keyword in owner:
                advice = _LIMIT_ADVICE[str(keyword)].format(
                    json_codec.encode(owner[keyword]).decode()
                )
        pointer = "".join("/" + str(s).replace("~", "~0").replace("/", "~1") for s in path)
        suggestion = str(owner.get("x-suggestion", advice))
        return Problem(
            shorten(pointer, 2000),
            shorten(error.message, 500),
            shorten(suggestion, 1000),
            str(keyword),
        )


def normal_form(source: Any, *, keep_ignored: bool = False) -> Any:
    """`Schema.normal`, from a valid schema's source."""
    return _normalise(json_codec.encode(source), keep_ignored)


@functools.lru_cache(maxsize=1024)
def _normalise(text: bytes, keep_ignored: bool) -> Any:
    return normalise(Schema(json_codec.decode(text)).published, keep_ignored=keep_ignored)


@functools.lru_cache(maxsize=1024)
def _compile(text: bytes) -> tuple[jsonschema_rs.Validator, bool]:
    source = json_codec.decode(text)
    if not isinstance(source, dict | bool):
        raise SchemaError("a schema must be a mapping")
    try:
        return _validator(source), False
    except SchemaError as error:
        if isinstance(source, bool) or "$schema" in source:
            raise
        try:
            return _validator({"$schema": DRAFT_7, **source}), True
        except SchemaError:
            raise error from None


def _validator(source: Any) -> jsonschema_rs.Validator:
    # Any keyword of our own makes the whole validator slower.
    keywords: Any = (
        {"uniqueItems": UniqueItems} if b'"uniqueItems"' in json_codec.encode(source) else None
    )
    try:
        return jsonschema_rs.validator_for(
            source,
            offline=True,
            validate_formats=True,
            mask="the value",
            keywords=keywords,
            pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=_BACKTRACK_LIMIT),
        )
    except jsonschema_rs.ValidationError as error:
        cause = _TYPE_ADVICE if "type" in error.instance_path[-1:] else shorten(error.message, 300)
        message = f"not a valid JSON Schema: {cause}"
        raise SchemaError(message, tuple(error.instance_path)) from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise SchemaError(f"not a valid JSON Schema: {shorten(str(error), 300)}") from None


def _most_specific(error: jsonschema_rs.ValidationError) -> jsonschema_rs.ValidationError:
    """Under anyOf or oneOf, the error of the only branch whose type fits the value."""
    branches = [branch[0] for branch in getattr(error.kind, "context", None) or [] if branch]
    fitting = [
        e for e in branches if e.kind.name != "type" or e.instance_path != error.instance_path
    ]
    return _most_specific(fitting[0]) if len(fitting) == 1 else error


def _at(schema: Any, path: list[str | int]) -> dict[Any, Any]:
    try:
        found = functools.reduce(lambda node, step: node[step], path, schema)
    except (LookupError, TypeError):
        return {}
    return found if isinstance(found, dict) else {}
