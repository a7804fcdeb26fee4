"""Callers take turns on the event loop, which by itself runs all that is ready in order."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

STEPS = 16  # of one caller in a round
STEP_BYTES = 8 * 1024  # so much JSON costs about as much as a small call
_SHARED_FOR_S = 60
_PAUSE_PART, _MIN_PAUSE_S, _MAX_PAUSE_S = 0.5, 0.001, 0.005


class Turns:
    """A caller takes only so many steps in one round of the loop, and its others wait in line.

    A step is the work on a request that has arrived or been abandoned, or on an answer.
    A caller that has the server to itself never waits.
    """

    def __init__(self) -> None:
        self._taken: dict[str, int] = {}  # in this round, if one has begun
        self._lines: dict[str, deque[tuple[int, Callable[[], object]]]] = {}
        self._last_caller = ""
        self._shared_until = 0.0

    def take(self, caller: str, size: int = 0) -> bool:
        """Whether a step on so many bytes may go ahead now. If not, `wait` or `put_off`."""
        if caller == self._last_caller:
            if not self._shared_until:
                return True
        elif not caller:  # it is no call
            return True
        else:
            if self._last_caller:
                self._shared_until = time.monotonic() + _SHARED_FOR_S
            self._last_caller = caller
        if (taken := self._taken.get(caller, 0)) >= STEPS:
            return False
        if not self._taken:
            self._begin_round()
        self._taken[caller] = taken + _steps(size)
        return True

    def put_off(self, caller: str, step: Callable[[], object], size: int = 0) -> None:
        self._lines.setdefault(caller, deque()).append((_steps(size), step))

    async def wait(self, caller: str, size: int) -> None:
        turn = asyncio.get_running_loop().create_future()
        self.put_off(caller, lambda: None if turn.done() else turn.set_result(None), size)
        await turn

    def _begin_round(self) -> None:
        asyncio.get_running_loop().call_soon(self._end_round, time.monotonic())

    def _end_round(self, began: float) -> None:
        # After a long round, a pause lets the I/O threads move the others' calls on.
        pause_s = (time.monotonic() - began) * _PAUSE_PART
        if self._lines and pause_s >= _MIN_PAUSE_S:
            asyncio.get_running_loop().call_later(min(pause_s, _MAX_PAUSE_S), self._serve_lines)
            return
        if not self._lines and began > self._shared_until:
            self._shared_until = 0.0
        self._serve_lines()

    def _serve_lines(self) -> None:
        self._taken.clear()
        for caller, line in list(self._lines.items()):
            taken = 0
            while line and taken < STEPS:
                steps, step = line.popleft()
                taken += steps
                step()
            self._taken[caller] = taken
            if not line:
                del self._lines[caller]
        if self._taken:
            self._begin_round()  # it ends after the tasks that were just woken


def _steps(size: int) -> int:
    return 1 + size // STEP_BYTES
