"""Keeps long work in a thread from holding up the event loop."""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
_SLICE_S = 0.0005


def paced(items: Iterable[T]) -> Iterator[T]:
    """Gives up the interpreter's lock between items, unless this is the event loop's thread.

    Python would take it away only after 5 ms, and a call needs it afresh a dozen times.
    """
    is_loop = threading.current_thread() is threading.main_thread()
    return iter(items) if is_loop else _paced(items)


def _paced(items: Iterable[T]) -> Iterator[T]:
    until = time.monotonic() + _SLICE_S
    for item in items:
        yield item
        if time.monotonic() > until:
            time.sleep(1e-6)
            until = time.monotonic() + _SLICE_S
