"""Leaves `Meta(multiple_of=0.01)` to the schema. msgspec divides in binary, and refuses 19.99."""

import types
import typing
from decimal import Decimal
from typing import Any

import msgspec

IN_A_CLASS = (
    "in a class, msgspec would refuse most multiples of a decimal step; "
    'write Meta(extra_json_schema={"multipleOf": 0.01}) for Meta(multiple_of=0.01)'
)


def is_decimal_step(part: Any) -> bool:
    step = part.multiple_of if isinstance(part, msgspec.Meta) else None
    return step is not None and Decimal(step) != Decimal(str(step))


def without_decimal_steps(annotation: Any) -> Any:
    """Those in the fields of a class stay."""
    if is_decimal_step(annotation):
        return msgspec.Meta(**dict(annotation.__rich_repr__()) | {"multiple_of": None})
    given = typing.get_args(annotation)
    arguments = tuple(map(without_decimal_steps, given))
    if arguments == given:
        return annotation
    origin: Any = typing.get_origin(annotation)
    return (typing.Union if origin is types.UnionType else origin)[arguments]
