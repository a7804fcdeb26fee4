"""Finds misspelt keywords and formats, which JSON Schema ignores in silence."""

import difflib
from collections.abc import Iterator
from typing import Any


def _words(text: str) -> list[str]:
    return text.split()


_HOLD_NAMED_SCHEMAS = _words("properties patternProperties $defs definitions dependentSchemas")
_HOLD_SCHEMAS = _words("""
    items prefixItems additionalItems additionalProperties contains propertyNames allOf anyOf oneOf
    not if then else unevaluatedItems unevaluatedProperties contentSchema""")
_OTHER_KEYWORDS = _words("""
    $schema $id $ref $anchor $comment $dynamicRef $dynamicAnchor type enum const required
    dependencies dependentRequired minimum maximum exclusiveMinimum exclusiveMaximum multipleOf
    minLength maxLength pattern format minItems maxItems uniqueItems minContains maxContains
    minProperties maxProperties title description default example examples deprecated readOnly
    writeOnly contentEncoding contentMediaType""")
_KEYWORDS = _HOLD_NAMED_SCHEMAS + _HOLD_SCHEMAS + _OTHER_KEYWORDS
_FORMATS = _words("""
    date-time date time duration email idn-email hostname idn-hostname ipv4 ipv6 uri iri
    uri-reference iri-reference uri-template uuid json-pointer relative-json-pointer regex""")


def likely_slips(schema: Any, path: str = "") -> Iterator[str]:
    if isinstance(schema, list):
        for index, item in enumerate(schema):
            yield from likely_slips(item, f"{path}/{index}")
    if not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            for name, item in value.items():
                yield from likely_slips(item, f"{path}/{key}/{name}")
        elif key in _HOLD_SCHEMAS:
            yield from likely_slips(value, f"{path}/{key}")
        elif key == "format" and isinstance(value, str):
            yield from _near_miss(value, _FORMATS, f"{path}/format")
        elif not key.startswith("x-"):
            yield from _near_miss(key, _KEYWORDS, path or "/")


def _near_miss(word: str, known: list[str], path: str) -> Iterator[str]:
    if word not in known and (near := difflib.get_close_matches(word, known, n=1, cutoff=0.75)):
        yield f"{word!r} at {path} is ignored; did you mean {near[0]!r}?"
