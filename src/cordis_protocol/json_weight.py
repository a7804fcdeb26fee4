"""Estimates of the memory that JSON takes once it is decoded, from samples."""

import gc
import random
import re
import sys
from typing import Any

_MARKS = ((b"{", 150), (b"[", 90), (b",", 40), (b":", 24), (b'"', 12))  # bytes that each stands for
_MAX_FACTOR = 34
_STRIDES = (23, 29, 31, 37, 41, 43, 47, 53, 59, 61)  # primes, to be out of step with any rows
_SAMPLE = 4096  # bytes
_VALUES_IN_A_SAMPLE = 128
_UNICODE_ESCAPE = re.compile(rb"\\u")  # found twice as quickly as with `in`


def of_text(text: bytes) -> int:
    """Before it is decoded. Marks within strings count too: they are often JSON in their turn."""
    size = len(text)
    stride = 1
    if size > _SAMPLE:
        stride = random.choice(_STRIDES)
    sample = text[::stride]
    values = stride * sum(sample.count(mark) * weight for mark, weight in _MARKS)
    # One wide character makes its whole string take four bytes for each.
    is_narrow = text.isascii() and not (b"\\" in text and _UNICODE_ESCAPE.search(text))
    return min(values + (size if is_narrow else 4 * size), _MAX_FACTOR * size)


def of_value(value: Any) -> int:
    """What is in it twice counts twice, as it will when it is encoded."""
    level, scale, total = [value], 1.0, 0.0
    while level:
        if len(level) > _VALUES_IN_A_SAMPLE:
            scale *= len(level) / _VALUES_IN_A_SAMPLE
            level = random.sample(level, _VALUES_IN_A_SAMPLE)
        total += scale * sum(map(sys.getsizeof, level))
        level = gc.get_referents(*(item for item in level if type(item) in (dict, list)))
    return int(total)
