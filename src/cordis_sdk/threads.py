"""Runs a plain `def` handler off the event loop."""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Any

MAX_THREADS = 64  # for each handler


class Threads:
    """A thread pool for one handler, so that one which blocks holds up no other.

    They are daemons: a ThreadPoolExecutor's would keep a stopping process alive.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._room = asyncio.Semaphore(MAX_THREADS)
        self._idle = 0

    async def run(self, /, *positional: Any, **named: Any) -> Any:
        """Runs the function in a thread. If cancelled while queued, it is never called."""
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        outcome: asyncio.Future[Any] = loop.create_future()

        def finish(settle: Callable[[Any], None], value: Any) -> None:
            self._idle += 1
            self._room.release()
            if not outcome.done():
                settle(value)

        def job() -> None:
            ending: tuple[Callable[[Any], None], Any]
            try:
                ending = outcome.set_result, context.run(self._function, *positional, **named)
            except BaseException as error:
                ending = outcome.set_exception, _safe_exception(error)
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(finish, *ending)

        await self._room.acquire()
        if self._idle:
            self._idle -= 1
        else:
            threading.Thread(target=self._work, daemon=True).start()
        self._jobs.put(job)
        return await outcome

    def _work(self) -> None:
        while True:
            self._jobs.get()()


def _safe_exception(error: BaseException) -> Exception:
    """Wraps StopIteration, which would hang the call, and SystemExit, which ends the loop."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    wrapped = RuntimeError(f"the handler raised {type(error).__name__}")
    wrapped.__cause__ = error
    return wrapped
