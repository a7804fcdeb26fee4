"""Plugins and their contracts as the dashboard shows them."""

from typing import Any

import msgspec

from cordis_harness.catalog import params, report
from cordis_harness.catalog.plugin import Plugin
from cordis_harness.core.target import Target
from cordis_harness.dashboard import circuits
from cordis_harness.policies.intake import context_to_give
from cordis_harness.telemetry import gauges


def plugin_state(plugin: Plugin, now: float) -> dict[str, Any]:
    status, reason = plugin.status(now)
    pool = plugin.pool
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
        "method_count": sum(target.kind == "method" for target in plugin.targets),
    } | circuits.summary(plugin, now)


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
    method, fixed = target.method, set(target.curation.fixed)
    to_give = params.without(method.input, given=fixed, unlisted=fixed) if fixed else method.input
    return terms | {
        "input_schema": method.input.source,
        "output_schema": method.output.source,
        "idempotent": target.idempotent,
        "examples": [
            {name: value for name, value in example.items() if name not in fixed}
            for example in method.example_inputs()
        ],
        "context_to_give": context_to_give(method.spec.required_context_fields),
        "normal_input": to_give.normal,
        "normal_output": method.output.normal,
    }
