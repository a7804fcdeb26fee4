"""What a typed function's signature means."""

import enum
import functools
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict
from uuid import UUID

import annotated_types
import pydantic
import pytest
from msgspec import Meta

from cordis_protocol import json_codec
from cordis_protocol.contract import Contract
from cordis_sdk import Context, CordisError
from cordis_sdk.handlers import from_typed, with_optional_context

CONTEXT = Context("method", "trace", "span", {})


@dataclass
class Point:
    x: int
    tags: list[str] = field(default_factory=list)


@dataclass
class Tree:
    children: "list[Tree]"


@dataclass
class Bounded:
    n: Annotated[int, annotated_types.Le(3)]


class Row(TypedDict):
    name: str
    age: NotRequired[int]


class Colour(enum.Enum):
    RED = "red"


class Order(pydantic.BaseModel):
    item_id: int = pydantic.Field(alias="itemId", gt=0)
    on: date

    @pydantic.field_validator("on")
    @classmethod
    def is_a_weekday(cls, value):
        assert value.weekday() < 5, "closed at weekends"
        return value


class Typed:
    """A function behind its derived contract, with JSON in and out."""

    def __init__(self, function):
        self._handler, self.terms = from_typed(function)
        self.method = Contract.from_description({"name": "f", **self.terms}).methods["f"]

    async def __call__(self, **params):
        assert self.method.input.problem(params) is None
        result = json_codec.decode(json_codec.encode(await self._handler(params, CONTEXT)))
        assert self.method.output_problem(result) is None
        return result


UUID_TEXT = "12345678-1234-5678-1234-567812345678"
ORDER = {"itemId": 1, "on": "2025-03-03"}
# annotation, JSON that fits, what the function gets, JSON that does not fit
TYPES = [
    (int, 2**64 + 1, 2**64 + 1, "1"),
    (int, 1.0, 1, 1.5),
    (float, 2, 2.0, True),
    (str | None, "null", "null", 1),
    (int | str, "5", "5", None),
    (int | None, None, None, "null"),
    (Literal["a", "b"], "b", "b", "c"),
    (Colour, "red", Colour.RED, "RED"),
    (Annotated[int, Meta(ge=1, le=5)], 5, 5, 6),
    (Annotated[str, Meta(max_length=2)], "杭州", "杭州", "abc"),
    (Annotated[int, pydantic.Field(le=5)], 5, 5, 6),
    (Annotated[list[int], annotated_types.MaxLen(1)], [1], [1], [1, 2]),
    (Bounded, {"n": 3}, Bounded(3), {"n": 4}),
    (list[Point], [{"x": 1, "tags": []}], [Point(1)], [{}]),
    (Tree, {"children": [{"children": []}]}, Tree([Tree([])]), {"children": [1]}),
    (Row, {"name": "a"}, {"name": "a"}, {"age": 1}),
    (tuple[int, str], [1, "a"], (1, "a"), [1]),
    (dict[str, int], {"a": 1}, {"a": 1}, {"a": "1"}),
    (bytes, "AP8=", b"\x00\xff", 1),
    (Decimal, "0.10", Decimal("0.10"), None),
    (UUID, UUID_TEXT, UUID(UUID_TEXT), "1"),
    (date, "2025-03-01", date(2025, 3, 1), "soon"),
    (
        Annotated[datetime, Meta(tz=True)],
        "2025-03-01T00:00:00Z",
        datetime(2025, 3, 1, tzinfo=UTC),
        "2025-03-01T00:00:00",
    ),
    (Order, ORDER, Order(**ORDER), ORDER | {"itemId": 0}),
    (list[Order] | None, [ORDER], [Order(**ORDER)], [{}]),
]


@pytest.mark.parametrize(("annotation", "good", "value", "bad"), TYPES, ids=lambda v: str(v)[:30])
async def test_a_type_is_checked_converted_and_sent_back(annotation, good, value, bad):
    async def same(x: annotation) -> annotation:
        assert (x, type(x)) == (value, type(value))
        return x

    typed = Typed(same)
    assert await typed(x=good) == good
    assert not typed.method.input.accepts({"x": bad})
    assert not typed.method.input.accepts({})
    assert not typed.method.input.accepts({"x": good, "y": 1})


async def test_defaults_descriptions_and_the_context():
    def find(
        ctx: Context,
        text: Annotated[str, "What to look for."],
        kinds: list[str] = ["a"],  # noqa: B006
        *,
        near: Point | None = None,
    ):
        """Finds things."""
        return [ctx.trace_id, text, kinds, near]

    typed = Typed(find)
    schema = typed.terms["input_schema"]
    assert (typed.terms["description"], schema["required"]) == ("Finds things.", ["text"])
    assert schema["properties"]["text"] == {"type": "string", "description": "What to look for."}
    assert schema["properties"]["kinds"]["default"] == ["a"]
    assert await typed(text="t") == ["trace", "t", ["a"], None]


async def test_pydantic_fields_validators_and_awkward_names():
    def place(order: Order, schema: int = pydantic.Field(2, ge=1), json: str = "j") -> list:
        return [schema, json]

    typed = Typed(place)
    assert await typed(order=ORDER) == [2, "j"]
    assert not typed.method.input.accepts({"order": ORDER, "schema": 0})
    with pytest.raises(CordisError, match=r"/order/on: .*closed at weekends") as raised:
        await typed(order=ORDER | {"on": "2025-03-01"})
    assert raised.value.code == -32602


async def test_pydantic_and_msgspec_bounds_are_not_mixed_in_silence():
    def both(order: Order, n: Annotated[int, Meta(le=1)]): ...

    with pytest.raises(TypeError, match=r"both: .*msgspec"):
        from_typed(both)


async def test_an_async_function_behind_a_plain_decorator_is_awaited():
    async def double(n: int) -> int:
        return 2 * n

    assert await Typed(functools.wraps(double)(lambda **given: double(**given)))(n=2) == 4


def unannotated(x): ...
def starred(*x: int): ...
def opaque(x: Path): ...
def undefined(x: "Missing"): ...  # noqa: F821
def yields(x: int):
    yield x


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (unannotated, "'x' needs a type annotation"),
        (starred, "params come by name"),
        (opaque, "Path has no JSON form"),
        (undefined, "'Missing' is not defined"),
        (yields, "cannot yield"),
    ],
)
def test_a_signature_that_cannot_be_served_is_refused_by_name(function, words):
    with pytest.raises(TypeError, match=f"^{function.__name__}: .*{words}"):
        from_typed(function)


async def test_only_a_parameter_meant_for_the_context_gets_it():
    assert await with_optional_context(lambda params, c: c)({}, CONTEXT) is CONTEXT
    assert await with_optional_context(lambda params, ctx=None: ctx)({}, CONTEXT) is CONTEXT
    assert await with_optional_context(lambda params, limit=3: limit)({}, CONTEXT) == 3
    with pytest.raises(TypeError, match=r"must take \(params\) or \(params, ctx\)"):
        with_optional_context(lambda: None)
