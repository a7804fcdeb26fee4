"""A thread for one kind of long work. Its jobs use `paced`, so that calls hardly notice."""

import asyncio
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    """One thread, started when first needed. Its jobs run in order, so they need no locks."""

    def __init__(self, name: str) -> None:
        self._name = name

    @functools.cached_property
    def _executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, self._name)

    def run(self, job: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._executor, job, *arguments)
