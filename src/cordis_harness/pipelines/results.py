"""Counts the results that a run keeps against the memory budget."""

from collections.abc import Awaitable

from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Delivery, failure_of
from cordis_protocol import json_weight
from cordis_runtime import memory
from cordis_runtime.http import HttpError

_REPLY_BYTES = 256
_SMALL_FACTOR = 8  # of a result that is too small to be worth weighing


async def kept(calling: Awaitable[Reply | None], *, is_item: bool) -> Reply | None:
    """A node's call, whose result is then kept in place of all that it took. Raises Failure."""
    with memory.Part() as part:
        reply = await calling
    if reply is None:
        return None
    if 0 < reply.size < memory.SMALL:
        weight = _REPLY_BYTES + _SMALL_FACTOR * reply.size
    else:
        weight = _REPLY_BYTES + max(json_weight.of_value([reply.value, reply.content]), reply.size)
    needed = weight + 2 * (reply.size or weight // 2)  # it is encoded for a node or an answer
    hold, had = memory.current(), min(part.took, needed)
    try:
        if had:
            hold.add(had)
        hold.take(needed - had)
        if is_item:
            hold.gather(weight)
    except HttpError as error:
        raise failure_of(error).replace(delivery=Delivery.UNKNOWN) from None  # the call has run
    return reply.replace(nodes=None) if reply.nodes else reply  # a nested run's outputs
