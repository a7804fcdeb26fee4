"""A contract's JSON Schema: its forms for readers, and its checks."""

import functools
from collections.abc import Mapping
from typing import Any

from cordis_protocol import json_codec, patterns
from cordis_protocol.drafts import normalise
from cordis_protocol.problems import Problem
from cordis_protocol.validator import DRAFT_7, TOO_SLOW, SchemaError, Validator

__all__ = ["DRAFT_7", "Problem", "Schema", "SchemaError", "normal_form"]


class Schema:
    """Raises SchemaError. Its forms are shared, so never change them."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._validator = _validator_of(json_codec.encode(source))

    @property
    def source(self) -> Any:
        """As it was written."""
        return self._source

    @property
    def published(self) -> Any:
        """For readers who would otherwise take a draft 7 schema for 2020-12."""
        return self._validator.published

    @property
    def normal(self) -> Any:
        """The form to read, whatever the draft; see `drafts`."""
        return self._validator.normal

    @functools.cached_property
    def digest(self) -> str:
        return json_codec.digest(self._source)

    def as_given(self) -> tuple[Any, Mapping[str, Any]]:
        """With the definitions that it shares with others, if any. Nothing is compiled."""
        return self._source, {}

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
