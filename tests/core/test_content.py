"""Whether a tool's text says all that its value does."""

import json

import pytest

from cordis_harness.core.content import holds, text_block

VALUE = {"city": "New  York", "café": [1.5, None]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (json.dumps(VALUE, indent=2, ensure_ascii=False), True),
        (json.dumps(VALUE, sort_keys=True), True),
        (json.dumps(VALUE | {"city": "New York"}, ensure_ascii=False), False),
        (json.dumps({"city": VALUE["city"]}), False),
        ("It is mild in New York", False),
        ("[" * 100_000, False),
    ],
    ids=range(6),
)
def test_text_holds_a_value_however_it_is_laid_out(text, expected):
    assert holds([text_block(text)], VALUE) is expected
