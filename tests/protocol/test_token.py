"""The quick HS256 code agrees with PyJWT."""

import time

import jwt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordis_protocol.token import hs256_reader, hs256_signer

SECRET = "密钥" + "s" * 32
sign, read = hs256_signer(SECRET), hs256_reader(SECRET)


def live(**claims):
    return {"exp": int(time.time()) + 900, **claims}


@given(st.text())
def test_both_read_what_both_sign(text):
    claims = live(tenant=text)
    assert jwt.decode(sign(claims), SECRET, ["HS256"]) == claims
    assert read(sign(claims)) == read(jwt.encode(claims, SECRET)) == claims


@given(st.integers(0, 200), st.text(max_size=2), st.integers(0, 2))
def test_no_altered_token_is_read(at, inserted, removed):
    token = sign(live(capability="add"))
    altered = token[:at] + inserted + token[at + removed :]
    assert (read(altered) is None) == (altered != token)


@pytest.mark.parametrize(
    "claims", [{}, {"exp": 1}, {"exp": "9999999999"}, live(nbf=2**40), live(aud="x"), [1]]
)
def test_anything_unusual_is_left_to_pyjwt(claims):
    assert read(sign(claims)) is None


def test_another_key_or_no_algorithm_is_not_read():
    assert read(hs256_signer("o" * 32)(live())) is None
    assert read(jwt.encode(live(), None, "none")) is None
