"""A compiled JSON Schema, whose checks and explanations take bounded time."""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any

import jsonschema_rs

from cordis_protocol import json_codec, patterns
from cordis_protocol.drafts import normalise
from cordis_protocol.explainer import Explainer
from cordis_protocol.findings import Place
from cordis_protocol.names import shorten
from cordis_protocol.problems import GENERAL_ADVICE, Problem, problem_of, value_at
from cordis_protocol.unique_items import UniqueItems

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_TYPE_ADVICE = 'a type is object, array, string, number, integer, boolean or, in quotes, "null"'
_REFERENCE_OR_CHOICE = re.compile(rb'"(\$ref|\$\w+Ref|anyOf|oneOf)":')
_UNEXPLAINED = Problem("", "the value does not match the schema", GENERAL_ADVICE)
TOO_SLOW = Problem("", "its text takes too long to match against a `pattern`", "send less text")


class SchemaError(ValueError):
    """A schema that is not valid. `place` is the path to the error within it."""

    def __init__(self, message: str, place: Place = ()) -> None:
        super().__init__(message)
        self.place = place


class Validator:
    """Raises SchemaError. A schema that is valid only as draft 7 is read as that.

    `outline` gives a smaller, looser schema in normal form, by which failures are then explained.
    """

    def __init__(
        self, source: Any, *, asserts_formats: bool = True, outline: Callable[[], Any] | None = None
    ) -> None:
        if not isinstance(source, dict | bool):
            raise SchemaError("a schema must be a mapping")
        text = json_codec.encode(source)
        self.size = len(text)
        self.published: Any = source  # which names draft 7, if it was read as that
        self._outline = outline
        self._is_plain = not _REFERENCE_OR_CHOICE.search(text)
        # Any keyword of our own makes the whole validator slower.
        keywords: Any = {"uniqueItems": UniqueItems} if b'"uniqueItems"' in text else {}
        self._compile = functools.partial(_compile, formats=asserts_formats, keywords=keywords)
        try:
            self._compiled = self._compile(source)
        except SchemaError as error:
            if isinstance(source, bool) or "$schema" in source:
                raise
            self.published = {"$schema": DRAFT_7, **source}
            try:
                self._compiled = self._compile(self.published)
            except SchemaError:
                raise error from None
        self._limits_keys = b'"patternProperties"' in text and patterns.any_names_backtrack(source)
        self.may_be_slow = self._limits_keys or patterns.any_backtracks(text)
        if self.may_be_slow:
            keywords["pattern"] = patterns.Pattern
            self._compiled = self._compile(self.published)
        self.is_valid = self._compiled.is_valid  # needs a budget, if it `may_be_slow`

    @functools.cached_property
    def normal(self) -> Any:
        return normalise(json_codec.decode_trusted(json_codec.encode(self.published)))

    def problem(self, value: Any, budget_s: float) -> Problem | None:
        """Raises TooSlowError."""
        if self._limits_keys:
            patterns.check_key_lengths(value)
        found = None
        try:
            with patterns.budget(budget_s):
                found = None if self.is_valid(value) else self._explain(value) or _UNEXPLAINED
        except patterns.TooSlowError as error:
            error.guess = found
            raise
        return found

    def _explain(self, value: Any) -> Problem | None:
        if not self._is_plain:
            return self._explainer.problem(value) if self._explainer else None
        try:
            self._compiled.validate(value)
        except jsonschema_rs.ValidationError as error:
            path = error.instance_path
            return problem_of(error, self.published, path, value_at(value, path))
        return None

    @functools.cached_property
    def _explainer(self) -> Explainer | None:
        with contextlib.suppress(SchemaError):  # an older draft may allow what 2020-12 does not
            return Explainer(self._outline() if self._outline else self.normal, self._compile)
        return None


class CheckedElsewhere(Validator):
    """A valid schema for which `is_valid` is given, and quick. Only its outline may be compiled."""

    def __init__(
        self, source: Any, is_valid: Callable[[Any], bool], outline: Callable[[], Any], size: int
    ) -> None:
        self.published, self._outline, self.size = source, outline, size
        self.is_valid = is_valid  # type: ignore[assignment]
        self._is_plain = self._limits_keys = self.may_be_slow = False
        keywords = {"uniqueItems": UniqueItems}
        self._compile = functools.partial(_compile, formats=False, keywords=keywords)


def publishable(source: Any, text: bytes | None = None) -> Any:
    """`Validator.published`, mostly without compiling. `text` is its JSON. Raises SchemaError."""
    text = text or json_codec.encode(source)
    # Of all faults, only bad references and patterns pass the metaschema, which is far quicker.
    is_simple = isinstance(source, dict) and b'"$' not in text and b'"pattern' not in text
    if is_simple and jsonschema_rs.meta.is_valid(source):
        return source
    return Validator(source).published


def _compile(source: Any, *, formats: bool, keywords: Any) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(
            source,
            offline=True,
            validate_formats=formats,
            mask="the value",
            keywords=keywords or None,
            pattern_options=patterns.OPTIONS,
        )
    except jsonschema_rs.ValidationError as error:
        cause = _TYPE_ADVICE if "type" in error.instance_path[-1:] else shorten(error.message, 300)
        message = f"not a valid JSON Schema: {cause}"
        raise SchemaError(message, tuple(error.instance_path)) from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise SchemaError(f"not a valid JSON Schema: {shorten(str(error), 300)}") from None
