"""Values of every type go through a real gateway to a handler and back, and none changes."""

import base64
import json
import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from cordis_protocol import json_codec
from tests.sdk.types import kinds
from tests.support.gateway import Gateway, kind

METHODS = [f"msgspec.{name}" for name in kinds.WITHOUT_PYDANTIC]
METHODS += [f"pydantic.{name}" for name in kinds.WITH_PYDANTIC]
HARD_NUMBERS = ["99999999999999.99", "0.10000000000000001", "9007199254740993", "1.5e-320", "1e22"]


class Values(random.Random):
    """Each method gives a value as JSON, and as the plugin should say that it saw it."""

    def of(self, name):
        aliases = {"dataclass": "parcel", "struct": "parcel", "model": "parcel", "bounded": "bytes"}
        return getattr(self, f"a_{aliases.get(name, name)}")()

    def several(self, name):
        pairs = [self.of(name) for _ in range(self.randrange(4))]
        return [sent for sent, _ in pairs], [seen for _, seen in pairs]

    def fields(self, **pairs):
        return {k: pair[0] for k, pair in pairs.items()}, {k: pair[1] for k, pair in pairs.items()}

    def digits(self):
        whole, fraction = (self.randrange(10 ** self.randint(1, 20)) for _ in "12")
        return f"{self.choice(['', '-'])}{whole}.{fraction}"

    def a_int(self):
        value = self.randint(-(2 ** self.randrange(100)), 2 ** self.randrange(100))
        return value, f"int {value}"

    def a_float(self):
        double = repr(self.uniform(-1, 1) * 10 ** self.randint(-30, 30))
        value = json_codec.decode(self.choice([double, self.digits(), *HARD_NUMBERS]).encode())
        return value, f"float {value}"

    def a_str(self):
        text = "".join(self.choices('a1 \n"\\杭😀\0', k=self.randrange(9)))
        value = self.choice([text, text, "null", "12345678901234567.89", "AP8=", "2025-01-01"])
        return value, f"str {value}"

    def a_bool(self):
        value = self.random() < 0.5
        return value, f"bool {value}"

    def a_none(self):
        return None, "NoneType None"

    def a_bytes(self):
        value = self.choice(
            [
                self.randbytes(self.randrange(31)),
                b"\xfb\xff\xfe",
                *map(base64.b64decode, ("null", "1234")),
            ]
        )
        return base64.b64encode(value).decode(), f"bytes {value}"

    def a_decimal(self):
        value = Decimal(self.choice([self.digits(), "0.10", "1E+3", "-0", "99999999999999.99"]))
        return str(value), f"Decimal {value}"

    def a_uuid(self):
        value = UUID(int=self.getrandbits(128))
        return str(value), f"UUID {value}"

    def a_date(self):
        value = date.fromordinal(self.randint(1, date.max.toordinal()))
        return str(value), f"date {value}"

    def moment(self, *zones):
        zone = self.choice([UTC, timezone(timedelta(minutes=self.randint(-720, 720))), *zones])
        since = timedelta(seconds=self.randrange(10**10), microseconds=self.choice([0, 1, 120000]))
        return datetime(1900, 1, 1, tzinfo=zone) + since

    def a_datetime(self, zones=(None,)):
        text = self.moment(*zones).isoformat()
        return text.replace("+00:00", "Z"), f"datetime {text}"

    def a_zoned(self):
        return self.a_datetime(())

    def a_time(self):
        text = self.moment(None).timetz().isoformat()
        return text.replace("+00:00", "Z"), f"time {text}"

    def a_timedelta(self):
        days, seconds, sign = self.randint(1, 999), self.randrange(86400), self.choice([1, -1])
        value = sign * timedelta(days, seconds + 0.25)
        return f"{'-' * (sign < 0)}P{days}DT{seconds}.25S", f"timedelta {value}"

    def a_literal(self):
        return self.choice([("a", "str a"), ("b", "str b"), (3, "int 3")])

    def a_enum(self):
        value = self.choice(list(kinds.Colour))
        return value.value, f"Colour {value}"

    def a_list(self):
        return self.several("float")

    def a_tuple(self):
        return tuple(map(list, zip(*map(self.of, ("bytes", "decimal", "float")), strict=True)))

    def a_dict(self):
        return self.fields(**{self.a_str()[0]: self.a_bytes() for _ in range(self.randrange(3))})

    def a_union(self):
        return self.choice([self.a_float(), self.a_bytes(), self.several("decimal"), self.a_none()])

    def a_any(self):
        number = json_codec.decode(self.digits().encode())
        amount = self.fields(amount=(number, f"float {number}"))
        return self.choice([self.a_int(), self.a_str(), self.several("bool"), amount])

    a_json = a_any

    def a_parcel(self):
        at = self.choice([self.a_datetime(), self.a_none()])
        return self.fields(
            data=self.a_bytes(), price=self.a_decimal(), weight=self.a_float(), at=at
        )

    def a_typed_dict(self):
        count = self.choice([{}, {"count": self.a_int()}])
        return self.fields(
            data=self.a_bytes(), price=self.a_decimal(), weight=self.a_float(), **count
        )

    def a_recursive(self):
        children = self.several("recursive") if self.random() < 0.4 else ([], [])
        return self.fields(data=self.a_bytes(), children=children)

    def a_models(self):
        return self.several(self.choice(["model", "recursive"]))


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    plugins = [{"name": "types", "path": str(Path(__file__).parent / "types")}]
    started = Gateway(tmp_path_factory.mktemp("types"), {"plugins": plugins})
    yield started
    started.stop()


def call(gateway, method, x):
    body = json_codec.encode({"method": method, "params": {"x": x}})
    headers = {"content-type": "application/json"}
    return gateway.http.post("/v1/plugins/call", content=body, headers=headers)


def exactly(text):
    return json.loads(text, parse_float=Decimal)


@pytest.mark.parametrize("method", METHODS)
def test_a_value_arrives_and_comes_back_unchanged(gateway, method):
    values = Values(method)
    for _ in range(15):
        sent, seen = values.of(method.partition(".")[2])
        back = call(gateway, f"{method}.same", sent)
        assert back.status_code == 200, (sent, back.text)
        assert exactly(back.text)["result"] == exactly(json_codec.encode(sent))
        assert call(gateway, f"{method}.seen", sent).json()["result"] == seen


PARCEL = {"data": "", "price": "1", "weight": 1, "at": None}


@pytest.mark.parametrize("library", ["msgspec", "pydantic"])
@pytest.mark.parametrize(
    ("name", "value", "path"),
    [
        ("decimal", "NaN", "/x"),
        ("decimal", "-Infinity", "/x"),
        ("decimal", "1_000", "/x"),
        ("bytes", "not base64", "/x"),
        ("bytes", "AP8", "/x"),
        ("bounded", "A" * 44, "/x"),
        ("tuple", ["杭州", "1", 1], "/x/0"),
        ("dataclass", PARCEL | {"data": "-_-_"}, "/x/data"),
        ("dataclass", PARCEL | {"at": "2025-02-30T00:00:00Z"}, "/x/at"),
        ("dataclass", PARCEL | {"wieght": 2}, "/x/wieght"),
        (
            "recursive",
            {"data": "", "children": [{"data": "?", "children": []}]},
            "/x/children/0/data",
        ),
        ("datetime", "1700000000", "/x"),
        ("zoned", "2025-03-01T00:00:00", "/x"),
        ("float", 10**400, "/x"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_a_type_cannot_hold_is_refused_with_its_path(gateway, library, name, value, path):
    refused = call(gateway, f"{library}.{name}.same", value)
    assert (kind(refused), refused.json()["error"]["data"]["path"]) == ("invalid_params", path)
    assert (refused.status_code, bool(refused.json()["error"]["data"]["suggestion"])) == (400, True)


@pytest.mark.parametrize("library", ["msgspec", "pydantic"])
@pytest.mark.parametrize(
    ("name", "number", "seen"),
    [
        ("decimal", "99999999999999.99", "Decimal 99999999999999.99"),
        ("decimal", "0.1", "Decimal 0.1"),
        ("int", "9007199254740993.0", "int 9007199254740993"),
        ("int", "1.2345678901234567e18", "int 1234567890123456700"),
        ("literal", "3.0", "int 3"),
        ("int", "1e22", f"int {10**22}"),
    ],
)
def test_a_number_keeps_its_digits_in_another_type(gateway, library, name, number, seen):
    answer = call(gateway, f"{library}.{name}.seen", json_codec.decode(number.encode()))
    assert answer.json()["result"] == seen


def test_one_long_number_among_many_is_kept(gateway):
    many = [n / 7 for n in range(3000)]
    for sent in (many, [*many, Decimal("99999999999999.99")], [*many, 2**53 + 1]):
        back = call(gateway, "msgspec.list.same", sent)
        assert exactly(back.text)["result"] == exactly(json_codec.encode(sent))


def test_a_handler_of_a_file_gets_numbers_that_are_exact_and_compute(tmp_path, start_gateway):
    (tmp_path / "plugin.yaml").write_text(
        "name: f\ninput_schema: {type: object}\noutput_schema: {}"
    )
    (tmp_path / "main.py").write_text(
        "from cordis_sdk import CordisPlugin, register_method\n"
        "register_method('f')(lambda p: [p['x'], str(p['x']), p['x'] * 0.0])\n"
        "CordisPlugin().run()"
    )
    amount = Decimal("99999999999999.99")
    answer = call(start_gateway({"name": "f", "path": str(tmp_path)}), "f", amount)
    assert exactly(answer.text)["result"] == [amount, str(amount), 0]
