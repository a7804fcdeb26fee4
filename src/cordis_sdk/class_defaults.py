"""Puts a dataclass's defaults on its instances, where msgspec and `vars()` look for them.

An instance that msgspec makes leaves a plain default on the class, and so does `init=False`.
"""

import dataclasses
from typing import Any

import msgspec


def fields_with_default(kind: Any) -> list[dataclasses.Field[Any]]:
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        return []
    return [field for field in dataclasses.fields(kind) if field.default is not dataclasses.MISSING]


def fill(value: Any) -> Any:
    """Changes the instances within `value` in place."""
    found, seen = [value], set()
    for item in found:
        if type(item) in (str, int, float) or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, dict):
            found += item.values()
        elif isinstance(item, list | tuple | set | frozenset):
            found += item
        elif isinstance(item, msgspec.Struct):
            found += msgspec.structs.astuple(item)
        elif dataclasses.is_dataclass(item):
            for field in dataclasses.fields(item):
                found.append(own := getattr(item, field.name, None))
                if own is field.default and hasattr(item, "__dict__"):
                    vars(item).setdefault(field.name, own)
    return value
