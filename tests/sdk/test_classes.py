"""A class means what its own library says, however it gets into a signature."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import MappingProxyType
from typing import Annotated, Generic, NewType, TypeVar

import msgspec
import pydantic
import pytest
from pydantic.alias_generators import to_camel

from cordis_sdk import CordisError
from tests.sdk.test_handlers import ADA, EITHER_LIBRARY, STORED, Typed, User, returning

T = TypeVar("T")
Positive = Annotated[int, pydantic.Field(gt=0)]


def echo(annotation, other=int):
    """The method, and the arguments that it got."""
    seen = []

    def give_back(x: annotation, y: other = 0) -> annotation:
        seen.append(x)
        return x

    return Typed(give_back), seen


@dataclass(frozen=True)
class Price:
    cents: int
    currency: str = "EUR"
    tags: list[str] = field(default_factory=list)


@dataclass
class Receipt:
    cents: int
    version: int = field(default=2, init=False)


@EITHER_LIBRARY
async def test_a_default_of_a_dataclass_is_not_lost(other):
    call, seen = echo(dict[str, list[Price]], other)
    whole = {"cents": 1, "currency": "EUR", "tags": []}
    assert await call(x={"a": [{"cents": 1}]}) == {"a": [whole]}
    assert vars(seen[0]["a"][0]) == whole
    assert await returning([Receipt(1)], list[Receipt], other) == [{"cents": 1, "version": 2}]


@pydantic.dataclasses.dataclass
class Validated:
    n: int

    @pydantic.field_validator("n")
    @classmethod
    def is_positive(cls, value):
        assert value > 0
        return value


@dataclass
class WithField:
    n: int = pydantic.Field(1, gt=0)


@dataclass
class Box(Generic[T]):
    n: Positive
    item: T | None = None


@dataclass
class WithNewType:
    n: NewType("Count", Positive)


@pytest.mark.parametrize("annotation", [Validated, WithField, Box[str], WithNewType])
async def test_no_rule_of_pydantic_is_passed_over(annotation):
    call, _ = echo(annotation)
    assert (await call(x={"n": 2}))["n"] == 2
    with pytest.raises(CordisError, match="Invalid params: /x/n"):
        await call(x={"n": 0})


class CamelModel(pydantic.BaseModel, alias_generator=to_camel):
    unit_price: Decimal = Decimal(0)


@pydantic.dataclasses.dataclass
class CamelDataclass:
    unit_price: Decimal = pydantic.Field(Decimal(0), alias="unitPrice")


class CamelStruct(msgspec.Struct, rename="camel"):
    unit_price: Decimal = Decimal(0)


@pytest.mark.parametrize("kind", [CamelModel, CamelDataclass, CamelStruct])
async def test_a_dict_may_name_a_renamed_field_as_python_does(kind):
    rows = [{"unit_price": Decimal("1.10"), "cost": 1}, {"unitPrice": "2", "unit_price": 3}]
    assert await returning(rows, list[kind]) == [{"unitPrice": "1.10"}, {"unitPrice": "2"}]
    assert "x-renamed" not in str(echo(kind)[0].method.spec)


class Digest(pydantic.BaseModel, val_json_bytes="hex", ser_json_bytes="hex"):
    sum: bytes


@pytest.mark.parametrize(
    ("annotation", "sent", "got"),
    [
        (Digest, {"sum": "fbff"}, Digest(sum=b"\xfb\xff")),
        (float | Decimal, "99999999999999.99", Decimal("99999999999999.99")),
        (float | Decimal, 1.5, 1.5),
        (int | Decimal, "1.00", Decimal("1.00")),
        (date | datetime, "2025-03-01T00:00:00Z", datetime(2025, 3, 1, tzinfo=UTC)),
        (date | datetime, "2025-03-01", date(2025, 3, 1)),
    ],
)
async def test_text_is_not_taken_for_something_that_it_resembles(annotation, sent, got):
    call, seen = echo(annotation, Positive)
    assert await call(x=sent) == sent
    assert (seen, type(seen[0])) == ([got], type(got))


@EITHER_LIBRARY
@pytest.mark.parametrize("annotation", [Decimal, datetime, time, timedelta])
async def test_a_refusal_shows_a_form_that_works(annotation, other):
    call, seen = echo(annotation, other)
    with pytest.raises(CordisError) as refused:
        await call(x="1,5")
    await call(x=refused.value.data["suggestion"].split('"')[1])
    assert type(seen[0]) is annotation


async def test_json_value_alone_brings_in_pydantic():
    assert await echo(pydantic.JsonValue)[0](x={"a": [1]}) == {"a": [1]}


@EITHER_LIBRARY
async def test_any_mapping_may_stand_for_a_class(other):
    assert await returning([MappingProxyType(STORED)], list[User], other) == [ADA]


class Stamped(pydantic.BaseModel):
    full_name: str = pydantic.Field(serialization_alias="fullName")
    pin: int = pydantic.Field(0, exclude=True)

    @pydantic.model_serializer(mode="wrap")
    def stamp(self, dump):
        return dump(self) | {"version": 2}


async def test_a_serializer_that_may_add_keys_lets_no_stray_key_through():
    stored = {"full_name": "Ada", "password_hash": "x", "pin": 1}
    sent = {"fullName": "Ada", "version": 2}
    assert await returning([stored, Stamped(**stored)], list[Stamped]) == [sent, sent]
    assert await returning({"a": "b"}, Stamped | dict[str, str]) == {"a": "b"}


@EITHER_LIBRARY
async def test_numpy_values_go_out_as_plain_ones(other):
    np = pytest.importorskip("numpy")
    result = {"n": np.int64(2**62 + 1), "ok": np.True_, "rows": np.eye(2), "name": np.str_("a")}
    sent = {"n": 2**62 + 1, "ok": True, "rows": [[1, 0], [0, 1]], "name": "a"}
    assert await returning(result, dict, other) == sent
    assert await returning(np.array([0.5], "float32"), list[float], other) == [0.5]
    with pytest.raises(CordisError):  # it would turn into a count of nanoseconds
        await returning([np.datetime64("2027-03-01", "ns")], list, other)


@EITHER_LIBRARY
async def test_bytes_are_no_text(other):
    for annotation in (str, str | None):
        with pytest.raises(CordisError, match="bytes") as refused:
            await returning(b"hi", annotation, other)
        assert ".decode()" in refused.value.data["suggestion"]
    assert await returning(b"hi", bytes | None, other) == "aGk="


Cents = Annotated[float, msgspec.Meta(multiple_of=0.01, le=100)]


@pytest.mark.parametrize(
    ("annotation", "wrap"), [(Cents, float), (list[Cents] | None, lambda x: [x])]
)
async def test_a_decimal_step_is_checked_as_it_is_written(annotation, wrap):
    call, _ = echo(annotation)
    assert await call(x=wrap(19.99)) == wrap(19.99)
    for wrong in (19.995, 100.01):
        with pytest.raises(CordisError, match="Invalid params"):
            await call(x=wrap(wrong))


def test_a_decimal_step_that_msgspec_would_miscount_is_refused_at_load():
    with pytest.raises(TypeError, match="extra_json_schema"):
        echo(msgspec.defstruct("Bill", [("total", Cents)]))


@dataclass
class Note:
    text: str
    data: bytes = b""


@EITHER_LIBRARY
@pytest.mark.parametrize(
    ("annotation", "returned", "path"),
    [
        (str, b"hi", ""),
        (Note, Note(b"hi"), "/text"),
        (Note, {"text": bytearray(b"hi"), "data": b""}, "/text"),
        (list[str | None], [None, "a", b"hi"], "/2"),
        (dict[str, list[Note]], {"a": [MappingProxyType({"text": b"", "data": b""})]}, "/a/0/text"),
    ],
)
async def test_bytes_are_refused_wherever_text_is_declared(annotation, returned, path, other):
    with pytest.raises(CordisError, match="bytes, not text") as refused:
        await returning(returned, annotation, other)
    assert refused.value.data["path"] == path


@EITHER_LIBRARY
async def test_bytes_go_out_beside_text_where_they_are_declared(other):
    assert await returning(Note("a", b"hi"), Note, other) == {"text": "a", "data": "aGk="}
    sent = await returning(("a", {"any": b"hi"}), tuple[str, dict], other)
    assert sent == ["a", {"any": "aGk="}]


@dataclass
class Scan:
    text: bytes
    data: bytes = b""


async def test_bytes_go_out_where_any_member_of_a_union_declares_them():
    assert await returning(Scan(b"hi"), Note | Scan, Positive) == {"text": "aGk=", "data": ""}


class Login(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True)
    user: str = pydantic.Field("nobody", serialization_alias="userName")
    key: pydantic.SecretStr


class Vault(pydantic.BaseModel):
    logins: list[Login] = []
    blob: pydantic.SecretBytes | None = None


@dataclass
class Pin:
    pin: pydantic.Secret[str]


class Issued(pydantic.BaseModel):
    key: pydantic.SecretStr

    @pydantic.field_serializer("key")
    def hint(self, key):
        return key.get_secret_value()[:2]


class Counted(pydantic.BaseModel):
    key: pydantic.SecretStr
    packed: pydantic.Base64Bytes
    site: pydantic.HttpUrl
    count: int = 0

    @pydantic.model_validator(mode="after")
    def count_once(self):
        self.count += 1
        return self


MASK = "*" * 10
COUNTED = {"key": MASK, "packed": "aGk=", "site": "http://a.test/", "count": 1}
LOGIN, MASKED = {"user": "ann", "key": "hunter2"}, {"userName": "ann", "key": MASK}


@pytest.mark.parametrize(
    ("annotation", "returned", "sent"),
    [
        (Login, LOGIN, MASKED),
        (Login, Login(user="ann", key=pydantic.SecretStr("hunter2")), MASKED),
        (Login, {"userName": "ann", "key": "hunter2", "spare": 1}, MASKED),
        (Login | None, MappingProxyType(LOGIN), MASKED),
        (list[Login | User], [LOGIN, ADA], [MASKED, ADA | {"home": None}]),
        (Vault, {"logins": [LOGIN]}, {"logins": [MASKED], "blob": None}),
        (Issued, LOGIN, {"key": "hu"}),
        (pydantic.SecretStr, "hunter2", MASK),
        (Vault, {"blob": b"hunter2"}, {"logins": [], "blob": MASK}),
        (Pin, {"pin": "4711"}, {"pin": MASK}),
        (list[Counted], [Counted(key="k", packed="aGk=", site="http://a.test")], [COUNTED]),
        (Counted, {"key": "k", "count": 1, "packed": b"hi", "site": "http://a.test/"}, COUNTED),
    ],
)
async def test_secrets_are_masked_in_a_dict_as_in_an_instance(annotation, returned, sent):
    assert await returning(returned, annotation) == sent


async def test_a_dict_that_cannot_be_masked_is_refused_and_not_quoted():
    with pytest.raises(CordisError, match="Invalid result") as refused:
        await returning({"logins": [{"user": 1, "key": "hunter2"}]}, Vault)
    assert refused.value.data["path"] == "/logins/0/user"
    assert "hunter2" not in str((refused.value.message, refused.value.data))
