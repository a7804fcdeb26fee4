"""Plugins and their contracts as the dashboard shows them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from cordis_harness.catalog import report
from cordis_harness.catalog.plugin import Plugin
from cordis_harness.core.target import Target
from cordis_harness.policies.breaker import State
from cordis_harness.telemetry import gauges
from cordis_harness.telemetry.gauges import Circuit
from cordis_harness.telemetry.payloads import may_hold_secret

_MAX_METHODS = 40
_MAX_KEYS = 50


def plugin_state(plugin: Plugin, now: float) -> dict[str, Any]:
    status, reason = plugin.status(now)
    pool = plugin.pool
    circuits = sorted(gauges.tripped_circuits(plugin, now), key=lambda c: c.state is not State.OPEN)
    by_method: defaultdict[str | None, list[Circuit]] = defaultdict(list)
    for circuit in circuits:
        by_method[circuit.method].append(circuit)
    methods = sorted(plugin.breakers, key=lambda name: name not in by_method)
    return {
        "name": plugin.name,
        "status": status,
        "reason": reason,
        "protocol": pool.protocol,
        "version": pool.contracts[0].spec.version if pool.contracts else None,
        "in_flight": plugin.limiter.running,
        "queued": gauges.queued(plugin),
        "replicas": replicas(plugin, now),
        "is_scalable": pool.supplier is not None,
        "scaling": plugin.policies.scaling,
        "method_count": len(methods),
        "circuit": gauges.worst_state(circuits),
        "method_circuits": [
            {"method": name, "state": gauges.worst_state(by_method.get(name, []))}
            for name in methods[:_MAX_METHODS]
        ],
        "tripped_count": {state: sum(c.state is state for c in circuits) for state in State},
        "tripped": list(_shown(plugin, circuits[:_MAX_KEYS])),
    }


def replicas(plugin: Plugin, now: float) -> list[dict[str, Any]]:
    ready = set(plugin.pool.ready)
    return [
        report.replica_summary(replica, now)
        | (gauges.usage(replica) if replica in ready else dict.fromkeys(gauges.USAGE))
        for replica in plugin.pool.replicas.values()
    ]


def contract(target: Target) -> dict[str, Any]:
    terms: dict[str, Any] = msgspec.structs.asdict(target.method.spec)
    del terms["endpoint"]  # a URL may hold a secret
    return terms | {"idempotent": target.idempotent, "examples": target.method.example_inputs()}


def _shown(plugin: Plugin, circuits: list[Circuit]) -> Iterator[dict[str, Any]]:
    secret = {c.method for c in circuits if c.method}
    secret = {method for method in secret if _key_holds_a_secret(plugin, method)}
    for method, key, state in circuits:
        shown = plugin.breakers[method].template.text if method in secret else key
        yield {"method": method, "key": shown, "state": state}


def _key_holds_a_secret(plugin: Plugin, method: str) -> bool:
    paths = plugin.breakers[method].template.paths
    variants = plugin.variants().get(method, [])
    return any(may_hold_secret(path, each.input.source) for path in paths for each in variants)
