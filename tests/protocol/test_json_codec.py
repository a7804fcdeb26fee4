from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordis_protocol import json_codec
from cordis_protocol.json_codec import JsonError, decode, encode

numbers = st.from_regex(r"-?(0|[1-9][0-9]{0,40})(\.[0-9]{1,40})?(e-?[0-9]{1,2})?", fullmatch=True)


@given(numbers)
def test_no_number_is_rounded(text):
    assert Decimal(encode(decode(text.encode())).decode()) == Decimal(text)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_double_stays_a_float(value):
    decoded = decode(repr(value).encode())
    assert (type(decoded), decoded) == (float, value)


@pytest.mark.parametrize("text", [b"1e999", b"1e-999", b"NaN", b'"\\ud800"', b"9" * 5000, b"{} x"])
def test_what_json_cannot_carry_is_refused(text):
    with pytest.raises(JsonError):
        decode(text)


@given(st.binary(max_size=40) | st.text('{}[]",:0123456789.eE-\\u \n杭').map(str.encode))
def test_any_bytes_decode_or_get_a_message(data):
    try:
        value = decode(data)
    except JsonError as error:
        assert str(error)
    else:
        assert decode(encode(value)) == value


@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_depth_is_counted_exactly(opening):
    def nested(depth):
        return (opening * depth + "1" + ("]" if opening == "[" else "}") * depth).encode()

    decode(nested(128))
    with pytest.raises(json_codec.TooDeepError):
        decode(nested(129))


def test_an_error_names_the_place_and_a_lookalike_character():
    with pytest.raises(JsonError, match=r"'：'.* line 2, column 6"):
        decode('{\n "城市"："杭州"}'.encode())


def test_utf_16_is_named():
    with pytest.raises(JsonError, match="UTF-8"):
        decode("{}".encode("utf-16"))


def test_values_are_counted_before_they_are_built_and_text_does_not_count(monkeypatch):
    monkeypatch.setattr(json_codec, "MAX_VALUES", 2000)
    text = ['\\", [{' * 2000, "", "\\", "," * 200]
    assert decode(encode(text)) == text
    for many in ([{}] * 1200, ["", *text] * 500, [1] * 2001):
        with pytest.raises(json_codec.TooManyValuesError):
            decode(encode(many))


def test_what_other_languages_write_is_repaired_only_when_asked():
    data = rb'{"NaN": [NaN, -Infinity], "text": "NaN \"\\ud83d \ud83d\ude00 \ud83d"}'
    with pytest.raises(json_codec.JsonError):
        json_codec.decode(data)
    assert json_codec.decode(data, repair=True) == {
        "NaN": [None, None],
        "text": 'NaN "\\ud83d 😀 \ufffd',
    }
