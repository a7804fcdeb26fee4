"""`asyncio.timeout` for hot paths: a call that ends quickly never sets a timer."""

import asyncio
import time
from types import TracebackType
from typing import Any

import msgspec

from cordis_runtime.deferred import DELAY_S, Deferred


class Timer(msgspec.Struct, eq=False):
    """A `with` block that raises TimeoutError when its time is up."""

    _pending: dict["Timer", float]
    _task: Any
    _handle: asyncio.TimerHandle | None = None
    expired: bool = False

    def __enter__(self) -> "Timer":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._handle is None:
            del self._pending[self]
            return
        self._handle.cancel()
        # If someone else has cancelled the task too, that outranks the timeout.
        if self.expired and self._task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise TimeoutError from error

    def arm(self, when: float) -> None:
        self._handle = self._task.get_loop().call_later(when - time.monotonic(), self._expire)

    def _expire(self) -> None:
        self.expired = True
        self._task.cancel()


class Timers:
    def __init__(self) -> None:
        self._unarmed: Deferred[Timer, float] = Deferred(Timer.arm)
        self._loop: asyncio.AbstractEventLoop | None = None

    def after(self, seconds: float) -> Timer:
        if self._loop is None:  # asking for it each time costs a system call
            self._loop = asyncio.get_running_loop()
        timer = Timer(self._unarmed.pending, asyncio.current_task(self._loop))
        when = time.monotonic() + seconds
        if seconds > 2 * DELAY_S:
            self._unarmed.add(timer, when)
        else:
            timer.arm(when)
        return timer
