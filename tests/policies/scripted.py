"""Calls and services for testing policies on the fake clock."""

import asyncio

from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Blame, Delivery, Failure
from cordis_harness.core.principal import Caller
from tests.support.in_process import make_call
from tests.support.virtual_time import now

FAILURES = {
    "failed": lambda: Failure("plugin_error", "failed", delivery=Delivery.UNKNOWN),
    "refused": lambda: Failure(
        "plugin_error", "refused", blame=Blame.REQUEST, delivery=Delivery.DECLINED
    ),
    "unreachable": lambda: Failure("unavailable", "unreachable", blame=Blame.TRANSPORT),
    "lost": lambda: Failure(
        "unavailable", "lost", blame=Blame.TRANSPORT, delivery=Delivery.UNKNOWN
    ),
    "busy": lambda: Failure("rate_limited", "busy"),
    "shortened": lambda: Failure("timeout", "shortened", delivery=Delivery.UNKNOWN),
}


def new_call(*script, timeout_s=30, caller="app", context=None, takes_s=0, params=None, **fields):
    """`script` is how each attempt ends; the last entry repeats."""
    params = {"script": script or ("ok",), "takes_s": takes_s, **(params or {})}
    deadline = now() + timeout_s
    return make_call(params, caller=Caller(caller), context=context, deadline=deadline, **fields)


async def plugin(call):
    script = call.request.params["script"]
    ending = script[min(call.attempts, len(script) - 1)]
    call.attempts += 1
    await asyncio.sleep(call.request.params["takes_s"])
    if ending in FAILURES:
        raise FAILURES[ending]()
    return Reply(ending)


async def outcome(service, call):
    """The value; or the scripted failure's name; or the kind of one that a policy raised."""
    try:
        return (await service(call)).value
    except Failure as failure:
        return failure.message if failure.message in FAILURES else failure.kind
