"""Chooses the replica for an attempt."""

from collections.abc import Callable
from dataclasses import dataclass

from cordis_harness.catalog.plugin import Plugin
from cordis_harness.catalog.replica import TRANSPORT_RULE, Replica
from cordis_harness.core.call import Call
from cordis_harness.core.failure import Failure
from cordis_harness.policies import balance, intake
from cordis_harness.policies.fallback import Diverted
from cordis_protocol.contract import Method


@dataclass
class ReplicaChooser:
    plugin: Plugin
    name: str  # of the method
    random: Callable[[], float]

    def choose(self, call: Call, now: float) -> tuple[Replica, Method]:
        """With the replica's own contract for the method. Raises Failure."""
        replicas = self._usable(call, now)
        if not replicas:
            raise self._no_replica(now)
        replica = replicas[0]
        if len(replicas) > 1:
            replicas = [r for r in replicas if r not in call.tried] or replicas
            replicas = [r for r in replicas if self._has_room(r)] or replicas
            replica = balance.pick(replicas, now, self.random)
        share = replica.latency[self.name].diverted_share(now)
        if share and not replica.backend.has_user_processes and self.random() < share:
            if quick := [r for r in replicas if not r.latency[self.name].diverted_share(now)]:
                replica = balance.pick(quick, now, self.random)
            elif call.has_fallback and not call.attempts:
                raise Diverted
        return replica, replica.contract.served[self.name]  # type: ignore[union-attr]

    def untried(self, call: Call, now: float) -> list[Replica]:
        return [r for r in self._usable(call, now) if r not in call.tried]

    def _usable(self, call: Call, now: float) -> list[Replica]:
        usable: list[Replica] = []
        if self.plugin.quarantined:
            return usable
        pool = self.plugin.pool
        if call.snapshot:
            pool = call.snapshot.pools.get(self.plugin.name, pool)
        for replica in pool.ready or pool.last_resort:
            method = replica.method(self.name)
            if method is None or (
                replica.breaker.opened_at is not None
                and replica.breaker.refuses(TRANSPORT_RULE, now)
            ):
                continue
            # A contract that arrived while the call was waiting has not seen its params yet.
            if method in call.accepted_by or intake.accepts(call.request, method):
                usable.append(replica)
        return usable

    def _no_replica(self, now: float) -> Failure:
        plugin = self.plugin
        replicas = plugin.pool.replicas.values()
        if not plugin.quarantined and any(r.breaker.opened_at is not None for r in replicas):
            message = "The circuit is open: the plugin cannot be reached"
            return Failure("circuit_open", message, retry_after_s=1)
        status, reason = plugin.status(now)
        message = f"The plugin is {status.lower()}: {reason}"
        return Failure(
            "unavailable", message if reason else "No replica serves this call", retry_after_s=1
        )

    def _has_room(self, replica: Replica) -> bool:
        method = replica.method(self.name)
        needs = method.spec.resource_requirements if method else None
        return needs is None or replica.has_room(needs)
