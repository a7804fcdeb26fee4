"""Runs the schema checks that are too slow for the event loop, one at a time for each caller."""

import asyncio
import contextlib
import os
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cordis_harness.core.call import Call
from cordis_harness.core.failure import Delivery, Failure

T = TypeVar("T")

_NICENESS = 10  # a tenth of a core that the event loop wants too


def _give_way() -> None:
    if sys.platform == "linux":  # elsewhere, niceness is the whole process's
        with contextlib.suppress(OSError):
            os.nice(_NICENESS)


_threads = ThreadPoolExecutor(4, "check", _give_way)
_turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()


async def run(call: Call, check: Callable[[], T], now: float) -> T:
    """Raises `timeout` at the call's deadline."""
    loop, turn = asyncio.get_running_loop(), _turns.setdefault(call.caller.name, asyncio.Lock())
    try:
        async with call.until_deadline(now):
            await turn.acquire()
            running = _threads.submit(check)
            # Not when the call ends: a caller who left early would get a second thread.
            running.add_done_callback(lambda _: loop.call_soon_threadsafe(turn.release))
            return await asyncio.wrap_future(running)
    except TimeoutError:
        delivery = Delivery.UNKNOWN if call.attempts else Delivery.NOT_RUN
        message = "The deadline passed while text was matched against a `pattern`"
        raise Failure("timeout", message, delivery=delivery) from None
