"""Every type of the manual. Both the plugin and its test import this."""

import enum
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired
from uuid import UUID

import msgspec
import pydantic
from typing_extensions import TypedDict


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass(frozen=True)
class Parcel:
    data: bytes
    price: Decimal
    weight: float
    at: datetime | None


class Row(TypedDict):
    data: bytes
    price: Decimal
    weight: float
    count: NotRequired[int]


class Packed(msgspec.Struct, frozen=True):
    data: bytes
    price: Decimal
    weight: float
    at: datetime | None


class Model(pydantic.BaseModel):
    data: bytes
    price: Decimal
    weight: float
    at: datetime | None


@dataclass
class Tree:
    data: bytes
    children: "list[Tree]"


EITHER_WAY = {
    "int": int,
    "float": float,
    "str": str,
    "bool": bool,
    "none": None,
    "bytes": bytes,
    "decimal": Decimal,
    "uuid": UUID,
    "date": date,
    "time": time,
    "datetime": datetime,
    "timedelta": timedelta,
    "literal": Literal["a", "b", 3],
    "enum": Colour,
    "list": list[float],
    "tuple": tuple[bytes, Decimal, float],
    "dict": dict[str, bytes],
    "union": float | bytes | list[Decimal] | None,
    "any": Any,
    "dataclass": Parcel,
    "typed_dict": Row,
    "recursive": Tree,
}
WITHOUT_PYDANTIC = EITHER_WAY | {
    "struct": Packed,
    "zoned": Annotated[datetime, msgspec.Meta(tz=True)],
    "bounded": Annotated[bytes, msgspec.Meta(max_length=30)],
}
WITH_PYDANTIC = EITHER_WAY | {
    "model": Model,
    "json": pydantic.JsonValue,
    "models": list[Model | Tree],
    "zoned": pydantic.AwareDatetime,
    "bounded": Annotated[bytes, pydantic.Field(max_length=30)],
}
