"""A node's calls for the items of a list: a few at once, with their results in order."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Failure
from cordis_harness.expressions.paths import json_type
from cordis_harness.pipelines import attachments

MAX_ITEMS = 10_000
_DEFAULT_CONCURRENCY = 8


async def call_for_each(
    items: Any,
    call: Callable[[int, Any], Awaitable[Reply | None]],
    concurrency: int | None,
    begun: Collection[int] = (),
) -> Reply | None:
    """None if `call` skipped every item. Raises Failure.

    No item starts after one has failed. Those `begun` before the run was resumed come first, so
    that none of their ends is missed.
    """
    if type(items) is not list:
        message = f"`for_each` needs a list, and was given the type {json_type(items)}"
        raise Failure("invalid_params", message)
    if len(items) > MAX_ITEMS:
        raise Failure("too_large", f"`for_each` takes at most {MAX_ITEMS:,} items")
    replies: list[Reply | None] = [None] * len(items)
    failures: list[Failure] = []
    held: list[Failure] = []  # of items that wait: all of them are shown to an approver at once
    order = range(len(items))
    waiting = iter(sorted(order, key=lambda index: index not in begun) if begun else order)

    async def work() -> None:
        for index in waiting:
            if failures and index not in begun:
                return
            try:
                replies[index] = await call(index, items[index])
            except Failure as failure:
                (held if failure.kind == "waiting" else failures).append(
                    failure.replace({"item": index})
                )
            if index % 64 == 63:  # an open circuit answers without ever waiting
                await asyncio.sleep(0)

    async with asyncio.TaskGroup() as workers:
        for _ in range(min(len(items), concurrency or _DEFAULT_CONCURRENCY)):
            workers.create_task(work())
    if failures or held:
        replies.clear()  # the failure's traceback keeps this frame
        # An item that may have taken effect must not be hidden by one that did not.
        raise next((f for f in failures if f.maybe_executed), (failures or held)[0])
    answered = [reply for reply in replies if reply]
    if items and not answered:
        return None
    whole = Reply(
        [reply.value if reply else None for reply in replies],
        sum(reply.size for reply in answered),
        fallback=next((reply.fallback for reply in answered if reply.fallback), None),
        drift=next((reply.drift for reply in answered if reply.drift), None),
        violation=next((reply.violation for reply in answered if reply.violation), None),
        http=[r and r.http for r in replies] if any(r.http for r in answered) else None,
    )
    return attachments.gathered(whole, answered)
