import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordis_protocol import sse

STREAM = (
    "\ufeffdata: first\n\n: a comment\r\n\r\nid: 1\ndata:\n\n"
    "event: node\r\ndata: 杭州\r\ndata:  two\r\n\r\ndata:last\r\rdata: never ended\n"
).encode()
EVENTS = [("message", b"first"), ("node", "杭州\n two".encode()), ("message", b"last")]


@given(st.lists(st.integers(0, len(STREAM))))
def test_events_do_not_depend_on_where_the_stream_is_cut(cuts):
    edges = [0, *sorted(cuts), len(STREAM)]
    parser = sse.Parser(100)
    chunks = (memoryview(STREAM)[a:b] for a, b in itertools.pairwise(edges))
    assert [event for chunk in chunks for event in parser.feed(chunk)] == EVENTS


def test_the_limit_is_for_one_event_and_not_for_the_stream():
    events = sse.Parser(30).feed(sse.encode(b"12345", "node") * 100)
    assert events == [("node", b"12345")] * 100


@pytest.mark.parametrize("chunk", [b"data: more\n", b"no end of line"])
def test_an_event_past_the_limit_is_refused_before_it_ends(chunk):
    parser = sse.Parser(100)
    with pytest.raises(sse.EventTooLargeError):
        for _ in range(100):
            parser.feed(chunk)
