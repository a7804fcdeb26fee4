"""Takes memory from the budget for the request that is being served."""

from cordis_harness.core.failure import failure_of
from cordis_runtime import memory
from cordis_runtime.http import HttpError


def take_room(size: int) -> None:
    """Raises Failure."""
    try:
        memory.current().take(size)
    except HttpError as error:
        raise failure_of(error) from None


async def wait_for_room(size: int) -> None:
    """For work that has begun, which is better late than refused. Raises Failure."""
    try:
        await memory.current().wait_for(size)
    except HttpError as error:
        raise failure_of(error) from None
