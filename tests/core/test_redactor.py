import base64
import html
import json
import random
import re
import string
from urllib.parse import quote, quote_plus

import pytest

from cordis_harness.core.redactor import Redactor
from cordis_harness.core.secrets import secrets_of_process, secrets_of_requests

SECRET = 'marker"é-one\nmarker-two'


@pytest.mark.parametrize(
    "form",
    [SECRET, *SECRET.splitlines()]
    + [json.dumps(SECRET, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)],
)
def test_a_secret_is_found_whole_by_the_line_and_in_json(form):
    assert Redactor([SECRET]).text(f"a {form} b {form}") == "a [redacted] b [redacted]"


def in_base64(text, encode=base64.b64encode):
    return encode(text.encode()).decode()


def each_sign(spell):
    return lambda text: re.sub(r"[^A-Za-z0-9]", lambda sign: spell(ord(sign[0])), text)


ESCAPES = {
    "path": quote,
    "query": quote_plus,
    "lower case": each_sign("%{:02x}".format),
    "twice": lambda text: quote(quote(text, safe=""), safe=""),
    "JSON of PHP": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "JSON of .NET": each_sign("\\u{:04X}".format),
    "HTML": html.escape,
    "HTML by number": each_sign("&#x{:X};".format),
}


def tokens():
    rng = random.Random(7)
    usual = string.ascii_letters + string.digits + "-._~+/="
    for signs in (usual, usual + " %&\"'<|", "+/=~a"):
        for length in (6, 7, 8, 41, 900):
            yield from ("".join(rng.choices(signs, k=length)) for _ in range(8))


@pytest.mark.parametrize("escape", ESCAPES)
def test_a_token_is_found_however_it_is_escaped(escape):
    for token in tokens():
        echo = f"a%2Fb: {ESCAPES[escape](token)}; &lt; {token}."
        assert Redactor([token]).value([echo]) == ["a%2Fb: [redacted]; &lt; [redacted]."], token


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("around", ["{}", "{}:", "me:{}", "ann:{}", "user:{}:more"])
def test_a_token_is_found_anywhere_in_base64(encode, around):
    for token in tokens():
        encoded, others = in_base64(around.format(token), encode), in_base64(around)
        for echo in (encoded, encoded.replace("+", "%2B").replace("/", "\\/")):
            before, after = Redactor([token]).value(echo).split("[redacted]")
            assert len(before + after) <= len(others) + 4, token


@pytest.mark.parametrize("secret", ["&#11;&#11;", "%41%42%43", "+/+/+/"])
def test_a_secret_that_looks_escaped_takes_nothing_else_along(secret):
    text = f"ABC {secret} {quote(secret, safe='')}"
    assert Redactor([secret]).text(text) == "ABC [redacted] [redacted]"


def test_what_is_only_like_a_secret_stays():
    like = ["abcdef%2Fghijklmnoq", "abcdef%2Eghijklmnop", in_base64("abcdeg/ghijklmnop"), "%\\&#"]
    assert Redactor(["abcdef/ghijklmnop"]).value(like) == like


def test_a_secret_that_holds_another_is_removed_whole():
    assert Redactor(["abcdef", "abcdef-ghi"]).text("abcdef-ghi") == "[redacted]"


def test_short_and_empty_secrets_leave_ordinary_words_alone():
    assert Redactor(["", "true"]).text("it is true") == "it is true"
    assert Redactor(["true"], min_length=4).text("it is true") == "it is [redacted]"


def test_cutting_a_message_never_leaves_part_of_a_secret():
    redactor = Redactor(["Q" * 40])
    for length in range(1950, 2010):
        message = redactor.message("x" * length + "Q" * 40 + "x" * 5000)
        assert "Q" not in message
        assert len(message) < 2100


def test_a_json_value_keeps_its_shape():
    value = {"hunter2": [12345678, "a hunter2", 1.5, True, None, {"n": 7}]}
    assert Redactor(["hunter2", "12345678"]).value(value) == {
        "[redacted]": ["[redacted]", "a [redacted]", 1.5, True, None, {"n": 7}]
    }


def test_the_secrets_of_a_process():
    environ = {
        "API_TOKEN": "one",
        "OTEL_EXPORTER_OTLP_HEADERS": "two",
        "DATABASE": "postgres://user:three@db/x",
        "PWD": "/srv",
        "SSH_AUTH_SOCK": "/run/agent",
    }
    command = ["server", "redis://:four@cache"]
    assert secrets_of_process(environ, command) == ["one", "two", "three", "four"]


def test_the_secrets_of_requests():
    found = secrets_of_requests({"authorization": "Bearer one"}, ["http://u:two@host/?key=three"])
    assert set(found) == {"one", "two", "three"}
