"""Handles a large document without holding up the other calls on the event loop.

A thread would not help: the decoder keeps the interpreter's lock until it is done. So the text is
cut at commas, each piece is made a document by opening and closing the brackets around it, and the
containers that a cut divided are joined again.
"""

import asyncio
import re
import secrets
from collections.abc import Iterator
from typing import Any

from cordis_protocol import json_codec

LARGE = 2 * 1024 * 1024
MAX_KEYS = 250_000  # in one object, which cannot be copied, encoded or freed in pieces
_PIECE = 1024 * 1024
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_QUOTE_THAT_MAY_CLOSE = re.compile(rb'"(?<![^\\]\\")')  # any but one after a lone backslash
_UP_TO_COMMA = re.compile(rb'(?:[^",]++|"%b)*+' % _REST_OF_STRING.pattern, re.DOTALL)
# These stand first and last in each container that was cut. No sender can know them.
_HEAD, _TAIL = secrets.token_hex(16), secrets.token_hex(16)
_OPENING = {ord("["): b"[", ord("{"): b'{"%b":' % _HEAD.encode()}
_CLOSING = {ord("["): b',"%b"]' % _TAIL.encode(), ord("{"): b',"%b":0}' % _TAIL.encode()}


async def let_others_run() -> None:
    """Long enough for a small call to go to its plugin and back."""
    await asyncio.sleep(0)  # the loop's idea of the time is from before the long step
    await asyncio.sleep(0.002)


async def decode(data: bytes, *, repair: bool = False) -> Any:
    """As `json_codec.decode`."""
    if len(data) < LARGE:
        return json_codec.decode(data, repair=repair)
    if _has_few_values(data):
        value = json_codec.decode(data, repair=repair)
        await let_others_run()
        return value
    try:
        return await _in_pieces(data, repair)
    except (json_codec.TooManyValuesError, json_codec.TooDeepError):
        raise
    except json_codec.JsonError as error:  # its place is one in the piece
        raise json_codec.syntax_error(data) or error from None


def _has_few_values(data: bytes) -> bool:
    """Whether it takes no longer than a dense piece, and so few cannot pass MAX_KEYS either."""
    return json_codec.is_mostly_text(data) or (
        len(data) < 2 * LARGE and json_codec.count_values(data) <= MAX_KEYS
    )


async def _in_pieces(data: bytes, repair: bool) -> Any:
    cuts, count = [], 0
    for end, brackets, values in _cuts(data):  # all counted before anything is built
        cuts.append((end, brackets))
        if (count := count + values) > json_codec.MAX_VALUES:
            raise json_codec.TooManyValuesError
        await let_others_run()
    document, start, before = None, 0, b""
    unfinished: list[Any] = []
    for end, after in cuts:
        opening = b"".join(_OPENING[bracket] for bracket in before) + b"0" * bool(start)
        closing = b"".join(_CLOSING[bracket] for bracket in reversed(after))
        piece = json_codec.decode(b"".join((opening, data[start:end], closing)), repair=repair)
        document = document if start else piece
        unfinished = _join(piece, unfinished, len(after))
        start, before = end, after
        await let_others_run()
    return document


def _cuts(data: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Where each piece ends, the brackets that are open there, and how many values it has."""
    start, brackets = 0, b""
    while start < len(data):
        end = found if (found := data.find(b",", start + _PIECE)) >= 0 else len(data)
        marks, is_in_string = json_codec.structure(data[start:end])
        if is_in_string:
            past_string = _past_string(data, end)
            end = _UP_TO_COMMA.match(data, past_string).end()  # type: ignore[union-attr]
            marks += json_codec.structure(data[past_string:end])[0]
        brackets += marks.replace(b",", b"")
        for _ in range(json_codec.MAX_DEPTH):
            if brackets == (brackets := brackets.replace(b"[]", b"").replace(b"{}", b"")):
                break
        if end == len(data) or brackets.strip(b"[{"):  # decoding it will say what is wrong
            brackets = b""
        if len(brackets) > json_codec.MAX_DEPTH:
            raise json_codec.TooDeepError
        yield end, brackets, json_codec.count_values(marks)
        start = end


def _past_string(data: bytes, within: int) -> int:
    """Where a string ends. Looking for a quote is many times quicker than reading each escape."""
    quote = _QUOTE_THAT_MAY_CLOSE.search(data, within)
    if quote and not data.endswith(b"\\", 0, quote.start()):
        return quote.end()
    return _REST_OF_STRING.match(data, within).end()  # type: ignore[union-attr]


def _join(piece: Any, earlier: list[Any], depth: int) -> list[Any]:
    """Adds a piece to the containers that the last cut divided, and gives those of the next."""
    later = [piece][:depth]
    for level in range(depth):
        container = later[level]
        container.pop(_TAIL if type(container) is dict else -1)
        if level + 1 < depth:  # of a repeated key, the last is not the last in order
            children = container.values() if type(container) is dict else container
            later.append(next(filter(_is_unfinished, reversed(children))))
    for level, whole in enumerate(earlier):
        if level < depth and later[level] is piece:
            later[level] = whole
        rest, piece = piece, piece.pop(_HEAD if type(piece) is dict else 0)
        if type(whole) is list:
            whole.extend(rest)
        else:
            whole.update(rest)
            if len(whole) > MAX_KEYS:
                raise json_codec.TooManyValuesError(f"an object has more than {MAX_KEYS:,} keys")
    return later


def _is_unfinished(value: Any) -> bool:
    return _TAIL in value if type(value) is dict else type(value) is list and value[-1:] == [_TAIL]
