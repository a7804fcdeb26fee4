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
