"""The keyword `uniqueItems`, in linear time.

The validator's own hashes a number as a double, so it compares every pair of long numbers that
round to the same one.
"""

import re
from collections.abc import Hashable
from decimal import Decimal
from typing import Any

import jsonschema_rs

from cordis_protocol import json_codec

_LONG_NUMBER = re.compile(rb"[0-9][0-9.]{15}")
_are_unique = jsonschema_rs.validator_for({"uniqueItems": True}).is_valid


class UniqueItems:
    def __init__(self, parent_schema: Any, value: Any, schema_path: Any) -> None:
        self._is_wanted = value is True

    def validate(self, instance: Any) -> None:
        if not self._is_wanted or not isinstance(instance, list):
            return
        if _LONG_NUMBER.search(json_codec.encode(instance)):
            is_unique = len(set(map(_identity, instance))) == len(instance)
        else:
            is_unique = _are_unique(instance)
        if not is_unique:
            raise ValueError("the value has non-unique elements")


def _identity(value: Any) -> Hashable:
    """A hashable key for a JSON value. Numbers become bytes, whose hashes are unpredictable."""
    kind = type(value)
    if kind is dict:
        return frozenset(zip(value, map(_identity, value.values()), strict=True))
    if kind is list:
        return tuple(map(_identity, value))
    if kind is int or kind is float or kind is Decimal:
        return b"%x/%x" % (Decimal(repr(value)) if kind is float else value).as_integer_ratio()
    return value  # type: ignore[no-any-return]
