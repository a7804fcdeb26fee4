import json

from hypothesis import given, settings
from hypothesis import strategies as st

from cordis_harness.core.content import block_of, text_block
from cordis_harness.toolset.cutting import cut

VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=20) | st.text(max_size=9).map(lambda t: t * 60),
    lambda inner: (
        st.lists(inner, max_size=8).map(lambda items: items * 5)
        | st.dictionaries(st.text(max_size=30), inner, max_size=12)
    ),
)
IMAGE = {"type": "image", "mimeType": "image/png", "data": "A" * 5000}


def text_of(blocks):
    return "\n".join(block["text"] for block in blocks)


@settings(max_examples=300)
@given(VALUES, st.integers(100, 1500))
def test_json_stays_valid_within_the_limit_and_says_if_it_is_cut(value, limit):
    whole = [block_of([value])]
    text = text_of(cut(whole, limit))
    assert len(text) <= limit
    assert json.loads(text) == [value] or "left out]" in text


@given(st.lists(st.text("ab\n中", max_size=9).map(lambda t: t * 40)), st.integers(100, 900))
def test_any_number_of_blocks_fits(texts, limit):
    blocks = list(map(text_block, texts))
    text = text_of(cut(blocks, limit))
    assert len(text) <= limit
    assert text == text_of(blocks) or "left out]" in text


def test_a_list_keeps_whole_items_and_the_fields_after_it():
    items = [{"id": n, "title": "题" * 30} for n in range(1000)]
    [block] = cut([block_of({"items": items, "next": "abc"})], 1000)
    found = json.loads(block["text"])
    *kept, mark = found["items"]
    assert len(kept) > 15 and kept == items[: len(kept)]
    assert mark == f"[truncated: {1000 - len(kept)} more items left out]"
    assert found["next"] == "abc"


def test_caveats_pictures_and_an_errors_advice_survive():
    caveat = text_block("Note: this is a fallback.")
    first, picture, long = cut([caveat, IMAGE, text_block("x" * 9000)], 300)
    assert (first, picture) == (caveat, IMAGE)
    assert long["text"].endswith(
        f"[truncated: {9000 - long['text'].count('x')} more characters left out]"
    )
    [error] = cut([text_block("x" * 9000 + "The call may have run.")], 300, is_error=True)
    assert error["text"].endswith("The call may have run.")


def test_pictures_are_neither_counted_nor_left_out():
    album = [IMAGE] * 9
    assert cut(album, 100) is album
    long, picture = cut([text_block("x" * 9000), IMAGE], 100)
    assert long["text"].startswith("xxx") and picture == IMAGE
    assert IMAGE in cut([*[text_block("x" * 200)] * 30, IMAGE], 1000)


def test_json_with_half_an_emoji_stays_json():
    [block] = cut([text_block(json.dumps({"title": "\ud83d", "text": "x" * 900}))], 200)
    assert json.loads(block["text"])["title"] == "\ufffd"
