"""Background tasks whose crashes are logged, and restarted where they are meant to last."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger("cordis.tasks")

# With the errors that are expected of each. The event loop holds tasks only weakly.
_running: dict[asyncio.Task[Any], tuple[type[Exception], ...]] = {}


class Backoff:
    """The pause before a restart. It doubles while the restarted thing keeps failing early."""

    def __init__(self, first_s: float = 0.1, max_s: float = 30, stable_s: float = 10) -> None:
        self._first_s, self._max_s, self._stable_s = first_s, max_s, stable_s
        self._wait_s = 0.0

    def after(self, ran_s: float) -> float:
        doubled = 0 if ran_s > self._stable_s else self._wait_s * 2
        self._wait_s = min(max(doubled, self._first_s), self._max_s)
        return self._wait_s


def spawn(
    work: Coroutine[Any, Any, T],
    *,
    expected: tuple[type[Exception], ...] = (),
    loop: asyncio.AbstractEventLoop | None = None,  # asking for it costs a system call
) -> asyncio.Task[T]:
    """Starts a task, and logs its crash. `expected` errors are left to whoever awaits it."""
    task = (loop or asyncio.get_running_loop()).create_task(work)
    _running[task] = expected
    task.add_done_callback(_report)
    return task


def _report(task: asyncio.Task[Any]) -> None:
    expected = _running.pop(task)
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, expected):
        log.error("a background task crashed", exc_info=error)


def supervise(work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
    """Runs `work()` in a task, and again after each crash, until it returns or is cancelled."""

    async def restarting() -> None:
        backoff, now = Backoff(), asyncio.get_running_loop().time
        while True:
            started = now()
            try:
                await work()
                return
            except Exception:
                log.exception(
                    "the task %s crashed; restarting it", getattr(work, "__qualname__", "")
                )
            await asyncio.sleep(backoff.after(now() - started))

    return spawn(restarting())


@contextlib.asynccontextmanager
async def supervising(*works: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Supervises each of `works` for the length of the block."""
    tasks = [supervise(work) for work in works]
    try:
        yield
    finally:
        await cancel(tasks)


async def cancel(tasks: Iterable[asyncio.Task[Any] | None]) -> None:
    """Cancels the tasks, and waits until they have ended."""
    if cancelled := [task for task in tasks if task and task.cancel()]:
        await asyncio.wait(cancelled)


def drop_frames(error: asyncio.CancelledError) -> None:
    """A task keeps its cancellation, whose frames may keep the task: a cycle, with their data."""
    error.__traceback__ = error.__context__ = None


async def gather(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """As `asyncio.gather`, but the results count if all of them answer a cancellation with one."""
    tasks = [spawn(work, expected=(Exception,)) for work in works]
    try:
        if tasks:
            await asyncio.wait(tasks)
    except asyncio.CancelledError:
        await cancel(tasks)
    return [task.result() for task in tasks]
