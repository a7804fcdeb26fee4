"""The present state of a plugin, as both the metrics and the dashboard read it."""

from collections.abc import Iterator
from typing import NamedTuple

from cordis_harness.catalog.plugin import Plugin
from cordis_harness.catalog.replica import Replica
from cordis_harness.policies.breaker import State

# Each figure, and the names that `/health` may give it.
USAGE = {
    "cpu_percent": ("cpu_usage_percent", "cpu_usage"),
    "memory_mb": ("mem_rss_mb", "mem_rss"),
    "gpu_percent": ("gpu_percent", "gpu_usage_percent", "gpu_usage"),
    "gpu_memory_mb": ("gpu_mem_mb",),
    "gpu_memory_free_mb": ("gpu_mem_free_mb",),
}
_OF_ONE_USER = "(one user)"  # who that is, the dashboard must not tell


class Circuit(NamedTuple):
    method: str | None  # None: a replica's own, and `key` is its address
    key: str  # may hold a caller's values
    state: State
    caller: str | None = None  # whose own it is, if it is not shared


def tripped_circuits(plugin: Plugin, now: float) -> Iterator[Circuit]:
    for method, breakers in plugin.breakers.items():
        for key, state in breakers.not_closed(now):
            yield Circuit(method, key, state)
    for replica in plugin.pool.replicas.values():
        if replica.breaker.opened_at is not None:
            state = State.HALF_OPEN if replica.breaker.probing else State.OPEN
            yield Circuit(None, replica.address, state)


def callers_circuits(plugin: Plugin, now: float) -> Iterator[Circuit]:
    """Kept out of the metrics, since any caller can open one, and it stops no one else."""
    for method, breakers in plugin.breakers.items():
        for caller, key, state in breakers.private_not_closed(now):
            yield Circuit(method, _OF_ONE_USER if key is None else key, state, caller)


def worst_state(circuits: list[Circuit]) -> State:
    if any(circuit.state is State.OPEN for circuit in circuits):
        return State.OPEN
    return State.HALF_OPEN if circuits else State.CLOSED


def queued(plugin: Plugin) -> int:
    return plugin.limiter.queued + sum(own.queued for own in plugin.method_limiters.values())


def usage(replica: Replica) -> dict[str, float | None]:
    """The figures of its last `/health`, with None for each that it does not report."""
    return {figure: _reported(replica, names) for figure, names in USAGE.items()}


def _reported(replica: Replica, names: tuple[str, ...]) -> float | None:
    for value in map(replica.metrics.get, names):
        if type(value) in (int, float) and 0 <= value < 1e15:  # type: ignore[operator]
            return value
    return None
