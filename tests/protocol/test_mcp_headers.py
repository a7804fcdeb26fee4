import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cordis_protocol import mcp


@given(st.text())
@example("=?base64?aGk=?=")
@example(" a\r\nb: c")
def test_any_text_survives_a_header(text):
    value = mcp.encode_header(text)
    assert value.isascii() and value.isprintable() and value == value.strip()
    assert mcp.decode_header(value) == text


@pytest.mark.parametrize("value", ["=?base64?aGk?=", "=?base64?a!k=?=", "=?base64?/w==?="])
def test_a_broken_base64_form_is_refused(value):
    with pytest.raises(ValueError):
        mcp.decode_header(value)


def mirrored(name, kind="string"):
    return {"type": kind, "x-mcp-header": name}


def test_marked_arguments_become_headers():
    inner = {"properties": {"n": mirrored("N", "integer"), "on": mirrored("On", "boolean")}}
    schema = {"properties": {"city": mirrored("City"), "gone": mirrored("Gone"), "in": inner}}
    arguments = {"city": "杭州", "gone": None, "in": {"n": 5.0, "on": False}}
    assert mcp.param_headers(mcp.mirrored_params(schema), arguments) == {
        "mcp-param-city": "=?base64?5p2t5bee?=",
        "mcp-param-n": "5",
        "mcp-param-on": "false",
    }


@pytest.mark.parametrize(
    "misuse",
    [
        mirrored("a"),
        mirrored("B\r\n"),
        mirrored(5),
        mirrored("B", "number"),
        {"items": mirrored("B")},
    ],
)
def test_one_misuse_turns_mirroring_off(misuse):
    assert mcp.mirrored_params({"properties": {"a": mirrored("A"), "b": misuse}}) == {}
