import json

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
