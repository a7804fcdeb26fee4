"""How long, and how often, a request waits for its user's answers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from cordis_harness.api.mcp.request_state import LIFETIME_S
from cordis_harness.core.failure import Delivery, Failure
from cordis_runtime import tasks

MAX_ROUNDS = 100  # of questions in one request that the gateway itself repeats


def too_many_rounds() -> Failure:
    message = f"The server asked over {MAX_ROUNDS} times for input"
    return Failure("input_required", message, delivery=Delivery.UNKNOWN)


@contextlib.asynccontextmanager
async def time_to_answer(stopping: asyncio.Event) -> AsyncIterator[None]:
    """Raises Failure when it is up, or the gateway stops: no answer can reach it after that."""

    async def end_at_stop(limit: asyncio.Timeout) -> None:
        await stopping.wait()
        if not limit.expired():
            limit.reschedule(0)

    try:
        if stopping.is_set():
            raise TimeoutError  # before the user is asked in vain
        async with asyncio.timeout(LIFETIME_S) as limit:
            watching = tasks.spawn(end_at_stop(limit))
            try:
                yield
            finally:
                watching.cancel()
    except TimeoutError:
        kind, message = "timeout", f"The user did not answer within {LIFETIME_S} s"
        if stopping.is_set():
            kind, message = "unavailable", "The gateway stopped before the user had answered"
        raise Failure(kind, message, delivery=Delivery.UNKNOWN) from None
