import asyncio
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cordis_protocol import json_codec, large_json
from tests.support.virtual_time import on_fake_clock

values = st.recursive(
    st.none()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('[]{}",\\杭'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner),
)


@pytest.fixture
def all_is_large(monkeypatch):
    for name, value in {"LARGE": 0, "_PIECE": 5}.items():
        monkeypatch.setattr(large_json, name, value)
    monkeypatch.setattr(json_codec, "is_mostly_text", lambda data: False)


@on_fake_clock
async def assert_same_as_whole(data):
    try:
        expected = json_codec.encode(json_codec.decode(data))
    except json_codec.JsonError as error:
        with pytest.raises(json_codec.JsonError) as caught:
            await large_json.decode(data)
        assert type(caught.value) is type(error)
        if place := re.search(r"at line \d+", str(error)):
            assert place[0] in str(caught.value)
    else:
        assert json_codec.encode(await large_json.decode(data)) == expected


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(values, st.sampled_from([None, 1]), st.sampled_from([None, None, -1]))
def test_pieces_give_what_the_whole_gives(all_is_large, value, indent, cut):
    assert_same_as_whole(json.dumps(value, indent=indent).encode()[:cut])


@pytest.mark.parametrize(
    "data",
    [
        b'{"a": [1, 2, 3, 4, 5, 6, 7], "b": 0.12345678901234567890123, "a": "the last one wins"}',
        b'{"a": 1, "b": [2], "a": {"c": [1, 2, 3], "d": 1, "c": [4, 5, 6, 7, 8]}, "e": 1}',
        *(b"[1, 2, 3, 4,]", b"[1, 2, 3], 4", b"[1, 2, 3}, 4]", b"[1, 2, [, 4]]", b'{"key": 1, 2}'),
        b'\xef\xbb\xbf {"a": [1, 2, 3, 4, 5, 6, 7]}',
        b'["long enough to be split", "\xff"]',
        *(b"[" * depth + b"{}" + b"]" * depth for depth in (127, 128, 5000)),
    ],
    ids=range(12),
)
def test_odd_documents_too(all_is_large, data):
    assert_same_as_whole(data)


async def test_other_tasks_run_while_many_values_are_decoded():
    value = {"params": {"rows": [{"n": n} for n in range(300_000)]}}
    decoding, turns = asyncio.create_task(large_json.decode(json_codec.encode(value))), 0
    while not decoding.done():
        turns += 1
        await asyncio.sleep(0)
    assert (decoding.result() == value, turns > 8) == (True, True)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.lists(st.sampled_from([*"[]{},:1", '"a"', '"', "\\", '{"a":', "[1,", "1],"])))
def test_pieces_accept_nothing_that_the_whole_refuses(all_is_large, tokens):
    assert_same_as_whole("".join(tokens).encode() or b" ")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.lists(st.text('\\",]a', min_size=6), min_size=2))
def test_a_string_ends_only_at_its_own_quote(all_is_large, texts):
    assert_same_as_whole(json.dumps([texts, texts]).encode())


def test_a_form_feed_is_not_white_space(all_is_large):
    assert_same_as_whole(b"\f[1, 2]")


@on_fake_clock
async def test_an_object_with_too_many_keys_is_refused_before_it_is_built():
    def document(keys):
        return json_codec.encode({"rows": dict.fromkeys(map(str, range(keys)), 0)})

    assert len((await large_json.decode(document(large_json.MAX_KEYS)))["rows"]) == 250_000
    with pytest.raises(json_codec.TooManyValuesError, match="250,000 keys"):
        await large_json.decode(document(large_json.MAX_KEYS + 1))


@pytest.mark.parametrize(("megabytes", "is_cut"), [(3, False), (5, True)])
@on_fake_clock
async def test_few_values_are_decoded_whole_unless_they_are_very_long(megabytes, is_cut):
    value, now = ["a" * 100] * megabytes * 10_000, asyncio.get_running_loop().time
    began = now()
    await large_json.let_others_run()
    pause_s = now() - began
    assert await large_json.decode(json_codec.encode(value)) == value
    assert (now() - began > 3 * pause_s) == is_cut
