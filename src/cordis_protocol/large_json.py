"""Handles a large document without holding up the other calls on the event loop.

A thread would not help: the decoder keeps the interpreter's lock until it is done.
"""

import asyncio
import itertools
from typing import Any

import msgspec

from cordis_protocol import json_codec

LARGE = 2 * 1024 * 1024
MAX_KEYS = 250_000  # in one object, which cannot be built, copied or freed in pieces
_PIECE = 2 * 1024 * 1024
_ITEMS_AT_ONCE = 40_000
_MANY_VALUES = 200_000  # time goes with the number of values; long strings are quick
_MAX_SPLIT_DEPTH = 8  # each level scans the text again

_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


async def let_others_run() -> None:
    """Long enough for a small call to go to its plugin and back."""
    await asyncio.sleep(0)  # the loop's idea of the time is from before the long step
    await asyncio.sleep(0.002)


async def decode(data: bytes, *, repair: bool = False) -> Any:
    """As `json_codec.decode`."""
    if len(data) < LARGE:
        return json_codec.decode(data, repair=repair)
    if not json_codec.is_mostly_text(data) and data.count(b",") > _MANY_VALUES:
        json_codec.refuse_too_many_values(data)
        try:
            value = await _value(data.lstrip(b" \t\r\n"), 0)
        except json_codec.TooManyValuesError:
            raise
        except (ValueError, RecursionError):
            pass  # decoding it whole names the fault
        else:
            await let_others_run()
            return value
    value = json_codec.decode(data, repair=repair)
    await let_others_run()
    return value


async def _value(text: bytes, depth: int) -> Any:
    await let_others_run()
    if text.startswith(b"[") and depth < _MAX_SPLIT_DEPTH:
        return await _values(_items(text), depth)
    if text.startswith(b"{") and depth < _MAX_SPLIT_DEPTH:
        members = _members(text)
        values = await _values(list(members.values()), depth)
        return dict(zip(map(str, members), values, strict=True))
    return _piece(text, depth)


class _Key(str):
    """A type of our own, so that the decoder shows us each key."""


def _members(text: bytes) -> dict[_Key, msgspec.Raw]:
    count = itertools.count(1)

    def counted(_: type, key: str) -> _Key:
        if next(count) > MAX_KEYS:
            raise OverflowError  # which the decoder lets through
        return _Key(key)

    try:
        return msgspec.json.decode(text, type=dict[_Key, msgspec.Raw], dec_hook=counted)
    except OverflowError:
        message = f"a JSON object has more than {MAX_KEYS:,} keys"
        raise json_codec.TooManyValuesError(message) from None


async def _values(texts: list[msgspec.Raw], depth: int) -> list[Any]:
    """The children of a container that has `depth` others around it."""
    values: list[Any] = []
    for start in range(0, len(texts), _ITEMS_AT_ONCE):
        values += await _batch(texts[start : start + _ITEMS_AT_ONCE], depth)
    return values


async def _batch(texts: list[msgspec.Raw], depth: int) -> list[Any]:
    if sum(map(len, texts)) <= _PIECE:
        await let_others_run()
        return list(_piece(json_codec.encode(texts), depth))
    if len(texts) == 1:
        return [await _value(bytes(texts[0]), depth + 1)]
    half = len(texts) // 2
    return await _batch(texts[:half], depth) + await _batch(texts[half:], depth)


def _piece(text: bytes, depth: int) -> Any:
    value = json_codec.decode_trusted(text)
    if json_codec.deeper_than(value, json_codec.MAX_DEPTH - depth):
        raise json_codec.TooDeepError
    return value
