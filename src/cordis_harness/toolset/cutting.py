"""Cuts what a model reads to `max_result_chars`. JSON stays JSON, and each cut says so."""

import itertools
from collections.abc import Sequence
from typing import Any

from cordis_harness.core.content import Block, text_block
from cordis_harness.toolset import wording
from cordis_protocol import json_codec

_MARK_ROOM = 70  # the longest mark, with the punctuation around it
_MIN_SHARE = 80  # a value that is cut needs room for its mark
_ERROR_TAIL = 200  # an error ends with what the model should do about it


def cut(blocks: list[Block], limit: int, *, is_error: bool = False) -> list[Block]:
    """The same list if its text fits. Pictures, sound and other binary data are not counted."""
    if fits(blocks, limit):
        return blocks
    sizes = list(map(_size_of, blocks))
    count, shares = _shares(sizes, limit + 1)
    kept = [
        block if size <= share else _cut_block(block, share - 1, is_error)
        for block, size, share in zip(blocks, sizes, shares, strict=False)
    ]
    kept += filter(_is_binary, blocks[count:])
    left_out = len(blocks) - len(kept)
    return [*kept, text_block(_mark(left_out, "part"))] if left_out else kept


def fits(blocks: list[Block], limit: int) -> bool:
    return sum(map(_size_of, blocks)) <= limit + 1


def chars_in(value: Any) -> int:
    """As JSON."""
    text = json_codec.encode(value)
    return len(text) if text.isascii() else len(text.decode())


def _mark(count: int, unit: str) -> str:
    return f"[truncated: {count} more {unit}{'s' * (count != 1)} left out]"


def _size_of(block: Block) -> int:
    """With the line break that may join it to the next."""
    return 0 if _is_binary(block) else len(wording.text_of(block)) + 1


def _is_binary(block: Block) -> bool:
    inner = block.get("resource")
    return "blob" in inner if isinstance(inner, dict) else block.get("type") in ("image", "audio")


def _cut_block(block: Block, room: int, is_error: bool) -> Block:
    text, inner = _cut_text(wording.text_of(block), room, is_error), block.get("resource")
    if isinstance(inner, dict) and "text" in inner:
        return block | {"resource": inner | {"text": text}}
    return block | {"text": text} if block.get("type") == "text" else text_block(text)


def _cut_text(text: str, room: int, is_error: bool) -> str:
    if len(text) <= room:
        return text
    if text.lstrip().startswith(("{", "[", '"')):
        try:
            value = json_codec.decode(text.encode(), repair=True)
        except json_codec.JsonError:
            pass
        else:
            return json_codec.encode(_cut_value(value, room)).decode()
    keeps = max(0, room - len(_mark(len(text), "character")) - 2)
    tail = min(_ERROR_TAIL, keeps // 2) if is_error else 0
    parts = text[: keeps - tail], _mark(len(text) - keeps, "character"), text[len(text) - tail :]
    return "\n".join(filter(None, parts))


def _cut_value(value: Any, room: int) -> Any:
    if chars_in(value) <= room:
        return value
    if type(value) is list:
        return _cut_list(value, room)
    if type(value) is dict:
        return _cut_object(value, room)
    return _cut_string(value if type(value) is str else str(value), room)


def _cut_string(text: str, room: int) -> str:
    room = max(0, room - len(_mark(len(text), "character")))
    start = text[:room]
    while start and (size := chars_in(start)) > room:  # escapes take more room
        start = start[: len(start) * room // size]
    return start + _mark(len(text) - len(start), "character")


def _cut_list(items: list[Any], room: int) -> list[Any]:
    """Whole items from the start, since half a record misleads. Only a first one is itself cut."""
    left = room - len(_mark(len(items), "item")) - 4
    kept = []
    for item in items:
        if (size := chars_in(item) + 1) > left:
            break
        kept.append(item)
        left -= size
    if len(items) == 1 and room - 2 >= _MIN_SHARE:
        return [_cut_value(items[0], room - 2)]
    if not kept and left > _MIN_SHARE:
        kept.append(_cut_value(items[0], left - 1))
    return [*kept, _mark(len(items) - len(kept), "item")]


def _cut_object(fields: dict[str, Any], room: int) -> dict[str, Any]:
    """Small fields stay whole wherever they stand, such as the cursor after a long list."""
    pairs = list(itertools.islice(fields.items(), room))  # more could never fit
    names = [chars_in(name) + 2 for name, _ in pairs]
    sizes = [chars_in(value) for _, value in pairs]
    count, shares = _shares(sizes, room - 1, names)
    kept = {
        name: value if size <= share else _cut_value(value, share)
        for (name, value), size, share in zip(pairs, sizes, shares, strict=False)
    }
    if count < len(fields):
        key = next(key for dots in itertools.count(3) if (key := "." * dots) not in kept)
        kept[key] = _mark(len(fields) - count, "field")
    return kept


def _shares(sizes: list[int], room: int, extras: Sequence[int] = ()) -> tuple[int, list[int]]:
    """How many parts stay, and the room of each: small ones get theirs, and the rest equal shares.

    `extras` is room that each part needs beyond its share.
    """
    extras = extras or [0] * len(sizes)
    least = [min(size, _MIN_SHARE) + extra for size, extra in zip(sizes, extras, strict=True)]
    count = len(sizes)
    if sum(least) > room:
        room -= _MARK_ROOM
        count = sum(total <= room for total in itertools.accumulate(least))
    shares, left = sizes[:count], room - sum(extras[:count])
    for done, at in enumerate(sorted(range(count), key=sizes.__getitem__)):
        shares[at] = min(sizes[at], left // (count - done))
        left -= shares[at]
    return count, shares
