"""A contract's JSON Schema: its forms for readers, and its checks."""

import functools
from collections.abc import Mapping
from typing import Any

from cordis_protocol import json_codec, patterns
from cordis_protocol.drafts import normalise
from cordis_protocol.kept import Shelf
from cordis_protocol.problems import Problem
from cordis_protocol.validator import DRAFT_7, TOO_SLOW, SchemaError, Validator, publishable

__all__ = ["DRAFT_7", "Problem", "Schema", "SchemaError", "normal_form"]

# Sizes are of the text. Compiled, a schema takes up to 25 times that; decoded, 8 times.
COMPILED = Shelf(max_count=4096, max_size=8 << 20)
DECODED = Shelf(max_count=1024, max_size=4 << 20)  # apart, so a listing costs no call its validator
compiled = COMPILED.keeps(lambda _, validator: validator.size)
decoded = DECODED.keeps(lambda schema, _: len(schema.text))


class Schema:
    """Raises SchemaError. Its forms are shared, so never change them.

    It is held as compact JSON, which is small and no work for the garbage collector, and it may be
    given as such bytes. The other forms are made when they are needed.
    """

    def __init__(self, source: Any) -> None:
        self.text = source if type(source) is bytes else json_codec.encode(source)
        checked = json_codec.decode(self.text)
        self._is_draft_7 = publishable(checked, self.text) is not checked
        self.digest = json_codec.digest(checked)

    @staticmethod
    def shared(source: Any) -> "Schema":
        """The same object as for an equal source of late, so that it is compiled once."""
        return _schema_of(json_codec.encode(source))

    @decoded
    def source(self) -> Any:
        """As it was written."""
        return json_codec.decode_trusted(self.text)

    @property
    def published(self) -> Any:
        """For readers who would otherwise take a draft 7 schema for 2020-12."""
        return {"$schema": DRAFT_7, **self.source} if self._is_draft_7 else self.source

    @decoded
    def normal(self) -> Any:
        """The form to read, whatever the draft; see `drafts`."""
        return normalise(self.published)

    @compiled
    def _validator(self) -> Validator:
        return Validator(json_codec.decode_trusted(self.text))

    def as_given(self) -> tuple[Any, Mapping[str, Any]]:
        """With the definitions that it shares with others, if any. Nothing is compiled or kept."""
        return json_codec.decode_trusted(self.text), {}

    def accepts(self, value: Any) -> bool:
        validator = self._validator
        return not self.problem(value) if validator.may_be_slow else validator.is_valid(value)

    def problem(self, value: Any, quick: bool = False) -> Problem | None:
        """A `quick` check suits an event loop: it raises TooSlowError after a moment."""
        validator = self._validator
        if not validator.may_be_slow and validator.is_valid(value):
            return None
        try:
            return validator.problem(value, patterns.QUICK_S if quick else patterns.FULL_S)
        except patterns.TooSlowError:
            if quick:
                raise
            return TOO_SLOW


@functools.lru_cache(maxsize=4096)
def _schema_of(text: bytes) -> Schema:
    return Schema(text)


def normal_form(source: Any, *, keep_ignored: bool = False) -> Any:
    """`Schema.normal`, from a valid schema's source."""
    text = json_codec.encode(source)
    return _with_ignored(text) if keep_ignored else _validator_of(text).normal


@functools.lru_cache(maxsize=1024)
def _with_ignored(text: bytes) -> Any:
    return normalise(_validator_of(text).published, keep_ignored=True)


@functools.lru_cache(maxsize=1024)
def _validator_of(text: bytes) -> Validator:
    return Validator(json_codec.decode(text))
