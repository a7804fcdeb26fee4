import json
import tracemalloc

import pytest

from cordis_protocol import json_codec, json_weight

SHAPES = {
    "rows": [{"id": n, "name": f"row {n}", "ok": True} for n in range(20_000)],
    "empty objects": [{}] * 100_000,
    "nested objects": [{"a": {"a": {"a": {"a": 1}}}}] * 10_000,
    "lists": [[[n]] for n in range(30_000)],
    "many keys": {f"key {n}": n for n in range(30_000)},
    "numbers": [n + 0.5 for n in range(50_000)],
    "words": [f"w{n}" for n in range(50_000)],
    "text": "a" * 500_000,
    "text with one emoji": "a" * 500_000 + "\N{GRINNING FACE}",
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("escaped", [True, False])
def test_the_estimates_are_near_what_decoding_takes(shape, escaped):
    text = json.dumps(SHAPES[shape], ensure_ascii=escaped, separators=(",", ":")).encode()
    tracemalloc.start()
    value = json_codec.decode(text)
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.7 < json_weight.of_text(text) / taken < 2.5
    assert 0.5 < json_weight.of_value(value) / taken < 2
