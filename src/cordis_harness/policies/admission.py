"""Who is let in when the gateway is nearly full: shares of memory and requests, and priority."""

import logging
import resource
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from cordis_harness.config.governance import PrioritySettings
from cordis_harness.config.policy import Priority
from cordis_harness.config.server import ServerSettings
from cordis_harness.core.call import Call, Reply, Service
from cordis_harness.core.failure import Failure
from cordis_protocol.contract import Method, Resources
from cordis_runtime import memory
from cordis_runtime.http import MAX_BODY_BYTES
from cordis_runtime.memory import CALLER_WEIGHT, Budget, Quota

log = logging.getLogger("cordis.api")


class _Shares(NamedTuple):
    """What calls of one priority may have, of the memory and of the requests in flight."""

    part: float  # of the whole
    caller: float  # a caller's share, as a multiple of what is still free in that part
    plugin: float  # less, so that a caller whose plugin hangs can still call the others


_SHARES: dict[Priority, _Shares] = {
    "low": _Shares(0.65, 5, 3),
    "normal": _Shares(0.97, 5, 3),
    "high": _Shares(1, CALLER_WEIGHT, 6),
}
# So that one caller gets exactly `max_requests_in_flight` for one plugin of normal priority.
_REQUESTS_FACTOR = (1 + 1 / _SHARES["normal"].plugin) / _SHARES["normal"].part - 1e-9
_IDLE_BYTES = 256 << 20  # the program, its catalog, the cache of results and queues of records
_REQUEST_BYTES = 32 * 1024 + memory.ALLOWANCE  # a request's task, frames and connection
_FRAGMENTATION = 1.25
_FILES_TO_A_REQUEST = 3  # a socket on each side, and one more for the reserve and the rest


class Admission:
    def __init__(self, max_body_bytes: int = MAX_BODY_BYTES) -> None:
        self.budget = Budget(max_body_bytes)
        self.max_requests = ServerSettings().max_requests_in_flight
        self.requests = Quota(self.max_requests * _REQUESTS_FACTOR)
        self.priorities = PrioritySettings()

    def configure(self, settings: ServerSettings, priorities: PrioritySettings) -> None:
        self.priorities = priorities
        self.budget.bytes.resize(settings.max_bytes_in_flight)
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.max_requests = min(settings.max_requests_in_flight, files // _FILES_TO_A_REQUEST)
        if self.max_requests < settings.max_requests_in_flight:
            message = "the limit of %d open files allows %d requests in flight"
            log.info(message, files, self.max_requests)
        self.requests.resize(self.max_requests * _REQUESTS_FACTOR)

    def check_caller(self, caller: str) -> None:
        """For a request that is not counted yet. Raises Failure."""
        if not self.requests.has_room(self.requests.by_caller.get(caller, 0), 0, CALLER_WEIGHT):
            raise _full("this caller")

    def wrap(
        self,
        inner: Service,
        plugin: str,
        calls: Callable[[], int],
        priority: Callable[[], Priority],
    ) -> Service:
        """Holds a plugin to its shares. `calls` gives how many of its calls run or wait."""
        budget, requests, size = self.budget, self.requests, self.budget.bytes

        async def counted(call: Call) -> Reply:
            hold = memory.current().root
            if not hold.budget:
                return await inner(call)
            own = 0 if hold.is_oversize else max(hold.size - memory.ALLOWANCE, 0)
            level, caller = priority(), hold.caller
            needs_memory = own or level == "low" or budget.has_waiting(caller, plugin)
            own = max(own - hold.attributed, 0)  # one request may make many calls
            # A run that has begun is not refused halfway, unless the operator ranks the node low.
            if (level == "low" or not (hold.has_begun and call.request.node)) and not (
                _is_within(requests, level, caller, calls(), 1)
                and (
                    not needs_memory
                    or _is_within(size, level, caller, budget.by_plugin.get(plugin, 0), own)
                )
            ):
                raise _full("calls of low priority" if level == "low" else "this plugin")
            if call.request.node:
                hold.has_begun = True
            hold.attributed += own
            budget.attribute(plugin, own)
            try:
                return await inner(call)
            finally:
                hold.attributed -= own
                budget.attribute(plugin, -own)

        def admitted(call: Call) -> Awaitable[Reply]:
            is_calm = requests.used < requests.calm and size.used < size.calm
            is_small = 0 < call.body_size < memory.SMALL and not call.request.node
            return inner(call) if is_calm and is_small else counted(call)

        return admitted


def priority_of(method: Method, rules: PrioritySettings) -> Priority:
    """What `governance` gives a method whose plugin sets no `priority`."""
    held = {name.casefold() for name in method.spec.compliance_certificates}
    if given := [value for name, value in rules.certificates.items() if name.casefold() in held]:
        return max(given, key=_SHARES.__getitem__)
    is_declared = method.spec.resource_requirements not in (None, Resources())
    return "normal" if is_declared else rules.without_resources


def memory_limit(settings: ServerSettings) -> int:
    """The most bytes that a gateway with these settings can come to."""
    return int(
        _IDLE_BYTES
        + settings.max_requests_in_flight * _REQUESTS_FACTOR * _REQUEST_BYTES
        + settings.max_bytes_in_flight * _FRAGMENTATION
        + memory.max_oversize(settings.max_body_bytes, settings.max_bytes_in_flight)
    )


def _is_within(quota: Quota, level: Priority, caller: str, plugin_has: int, own: int) -> bool:
    """Judged as things stood before this call, whose `own` amount the quota already counts."""
    shares, caller_has = _SHARES[level], quota.by_caller.get(caller, 0)
    plugin_has = min(plugin_has + own, quota.used)
    # Or one caller could shut all others out of a plugin, by taking that plugin's share.
    weight = shares.plugin if 2 * caller_has > plugin_has else 2 * shares.plugin
    return quota.has_room(caller_has, -own, shares.caller, shares.part) and quota.has_room(
        plugin_has, -own, weight, shares.part
    )


def _full(whom: str) -> Failure:
    return Failure("overloaded", f"The gateway is too full for {whom}", retry_after_s=1)
