"""What a typed function's signature means."""

import copy
import enum
import functools
import json
import pickle
import sqlite3
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Literal, NotRequired
from uuid import UUID

import annotated_types
import pydantic
import pytest
from msgspec import Meta
from typing_extensions import TypedDict

from cordis_sdk import Context, CordisError, CordisPlugin
from cordis_sdk.handlers import with_optional_context
from cordis_sdk.testing import PluginClient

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
        self._plugin = CordisPlugin("typed")
        self._plugin.method("f")(function)
        self.method = self._plugin.contract().methods["f"]

    async def __call__(self, **params):
        async with PluginClient(self._plugin) as client:
            return await client.call("f", params)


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
    (dict[int, float], {"1": 2.5}, {1: 2.5}, {"1": "2"}),
    (set[int], [1], {1}, [1, 1]),
    (bytes | None, "null", b"\x9e\xe9e", 1),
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
        return [ctx.method, text, kinds, near]

    typed = Typed(find)
    schema = typed.method.input.source
    assert (typed.method.spec.description, schema["required"]) == ("Finds things.", ["text"])
    assert schema["properties"]["text"] == {"type": "string", "description": "What to look for."}
    assert schema["properties"]["kinds"]["default"] == ["a"]
    assert await typed(text="t") == ["f", "t", ["a"], None]


async def test_pydantic_fields_validators_and_awkward_names():
    def place(order: Order, schema: int = pydantic.Field(2, ge=1), json: str = "j") -> list:
        return [schema, json]

    typed = Typed(place)
    assert await typed(order=ORDER) == [2, "j"]
    assert not typed.method.input.accepts({"order": ORDER, "schema": 0})
    with pytest.raises(CordisError, match=r"/order/on: .*closed at weekends") as raised:
        await typed(order=ORDER | {"on": "2025-03-01"})
    assert (raised.value.code, raised.value.data["path"]) == (-32602, "/order/on")


async def test_pydantic_and_msgspec_bounds_are_not_mixed_in_silence():
    def both(order: Order, n: Annotated[int, Meta(le=1)]): ...

    with pytest.raises(TypeError, match=r"both: .*msgspec"):
        Typed(both)


async def test_an_async_function_behind_a_plain_decorator_is_awaited():
    async def double(n: int) -> int:
        return 2 * n

    assert await Typed(functools.wraps(double)(lambda **given: double(**given)))(n=2) == 4


async def test_only_a_parameter_meant_for_the_context_gets_it():
    assert await with_optional_context(lambda params, c: c)({}, CONTEXT) is CONTEXT
    assert await with_optional_context(lambda params, ctx=None: ctx)({}, CONTEXT) is CONTEXT
    assert await with_optional_context(lambda params, limit=3: limit)({}, CONTEXT) == 3
    with pytest.raises(TypeError, match=r"must take \(params\) or \(params, ctx\)"):
        with_optional_context(lambda: None)


@dataclass
class User:
    name: str
    home: Point | None = None


@dataclass
class StoredUser(User):
    password_hash: str = "secret"


class UserRow(TypedDict):
    name: str


class UserModel(pydantic.BaseModel):
    name: str
    password_hash: str = pydantic.Field("secret", exclude=True)


class Admin(pydantic.BaseModel):
    name: str
    level: int


STORED = {"name": "Ada", "password_hash": "secret"}
ADA = {"name": "Ada"}
EITHER_LIBRARY = pytest.mark.parametrize(
    "other", [int, Annotated[int, pydantic.Field(ge=0)]], ids=["msgspec", "pydantic"]
)


def returning(value, annotation, other=int):
    def give(y: other = 0) -> annotation:
        return value

    return Typed(give)()


@EITHER_LIBRARY
@pytest.mark.parametrize(
    ("annotation", "returned", "sent"),
    [
        (User, STORED, ADA),
        (User, StoredUser("Ada"), ADA | {"home": None}),
        (User, ADA | {"home": {"x": 1, "key": "secret"}}, ADA | {"home": {"x": 1}}),
        (UserRow, STORED, ADA),
        (UserModel, STORED, ADA),
        (list[UserRow] | None, [STORED], [ADA]),
        (dict[str, UserRow], {"a": STORED}, {"a": ADA}),
        (tuple[int, UserRow], (1, STORED), [1, ADA]),
        (UserModel | Admin, STORED | {"level": 2}, ADA | {"level": 2}),
        (UserModel | Admin, STORED, ADA),
        (dict, STORED, STORED),
        (dict, {"user": UserModel(name="Ada")}, {"user": ADA}),
    ],
)
async def test_only_declared_fields_are_sent(annotation, returned, sent, other):
    assert await returning(returned, annotation, other) == sent


@EITHER_LIBRARY
async def test_what_has_no_declared_type_is_written_the_same_way(other):
    value = {"b": b"\xfb\xff", "d": Decimal("99999999999999.99")}
    sent = await returning(("1.10", Decimal("2.50"), value), tuple[Decimal, Decimal, dict], other)
    assert sent == ["1.10", "2.50", value | {"b": "+/8="}]


@EITHER_LIBRARY
async def test_a_decimal_that_is_no_number_is_not_sent(other):
    with pytest.raises(CordisError, match="Invalid result"):
        await returning(Decimal("NaN"), Decimal, other)


class Fancy(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True, frozen=True, extra="ignore")
    packed: pydantic.Base64Bytes
    site: pydantic.HttpUrl
    key: pydantic.SecretStr
    on: Annotated[date, pydantic.PlainSerializer(date.toordinal, int, "json")]
    card: str

    @pydantic.field_serializer("card")
    def hide(self, value, info) -> str:
        return "****" if info.mode == "json" else value


async def test_pydantics_own_types_and_serializers_keep_their_meaning():
    def same(x: Fancy) -> set[Fancy]:
        assert (x.packed, x.key.get_secret_value()) == (b"\0\xff", "k")
        return {x}

    given = {
        "packed": "AP8=",
        "site": "http://a.test/",
        "key": "k",
        "on": "0001-01-02",
        "card": "4",
    }
    sent = await Typed(same)(x=given | {"spare": 1})
    assert sent == [given | {"key": "**********", "on": 2, "card": "****"}]


async def test_a_long_number_works_wherever_a_float_does():
    def use(x: float) -> list:
        [[stored]] = sqlite3.connect(":memory:").execute("select ?", [x])
        kept = [copy.deepcopy(x), pickle.loads(pickle.dumps(x)), Decimal(str(x))]
        return [x * 0.5, stored, json.loads(json.dumps(x)), *kept]

    number = Decimal("0.50000000000000000001")
    assert await Typed(use)(x=number) == [0.25, 0.5, 0.5, number, number, number]
