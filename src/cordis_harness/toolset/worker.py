"""Long work on tools, done in a thread in such a way that calls hardly notice."""

import asyncio
import functools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_SLICE_S = 0.0005


class Worker:
    """One thread, started when first needed. Its jobs run in order, so they need no locks."""

    def __init__(self, name: str) -> None:
        self._name = name

    @functools.cached_property
    def _executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, self._name)

    async def run(self, job: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, job, *arguments)


def paced(items: Iterable[T]) -> Iterator[T]:
    """Gives up the interpreter's lock between items.

    Python would take it away only after 5 ms, and a call needs it afresh a dozen times.
    """
    until = time.monotonic() + _SLICE_S
    for item in items:
        yield item
        if time.monotonic() > until:
            time.sleep(1e-6)
            until = time.monotonic() + _SLICE_S
