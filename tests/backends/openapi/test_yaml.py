"""Documents in YAML, as other people's tools write it."""

from pathlib import Path

import pytest

from cordis_protocol.findings import ConfigError
from cordis_runtime.yaml_file import read_foreign


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a: 1\na: 2", {"a": 2}),
        ("scopes:\n  read:pets:\n", {"scopes": {"read:pets": None}}),
        ("[!!float '1.5', !!binary AA==, !!timestamp 2020-01-01]", [1.5, "AA==", "2020-01-01"]),
        ("[on, 007, '1', 1, '', ~, 12:30]", ["on", "007", "1", 1, "", None, "12:30"]),
        ("a: &x {b: 1}\nc: {<<: *x, d: 2}", {"a": {"b": 1}, "c": {"b": 1, "d": 2}}),
        # Only the slower parser takes these two.
        ('a: 1\na: "\\ud83d\\ude00"', {"a": "😀"}),
        ("a: |\n  \tx\n", {"a": "\tx\n"}),
    ],
)
def test_it_is_read_as_json_would_be(text, value):
    assert read_foreign(text.encode(), Path("api.yaml")) == value


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: 1\nb: [\n", "api.yaml:3: not valid YAML"),
        ("a: !include b.yaml", "the tag !include"),
        ("a: " + "[" * 100_000, "levels deep"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
            "aliases",
        ),
    ],
    ids=["syntax", "tag", "depth", "aliases"],
)
def test_what_is_unusable_has_a_place_and_a_cause(text, words):
    with pytest.raises(ConfigError, match=words):
        read_foreign(text.encode(), Path("api.yaml"))
