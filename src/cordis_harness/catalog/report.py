"""What operators are told about a plugin."""

from datetime import UTC, datetime
from typing import Any

from cordis_harness.catalog.plugin import Plugin
from cordis_harness.catalog.replica import Replica, Status
from cordis_harness.core.principal import Caller
from cordis_protocol import json_codec
from cordis_protocol.schema import Schema

_HEALTH_WORDS = {Status.READY: "healthy", Status.DEGRADED: "degraded"}


def is_visible(plugin: Plugin, caller: Caller) -> bool:
    return caller.may(plugin.name) or any(target.allows(caller) for target in plugin.targets)


def health(plugin: Plugin, now: float) -> dict[str, Any]:
    since = plugin.pool.ready_since
    return {
        "status": _HEALTH_WORDS.get(plugin.status(now)[0], "unhealthy"),
        "uptime_sec": int(now - since) if since else 0,
    }


def capability(plugin: Plugin, caller: Caller, now: float) -> dict[str, Any]:
    status, reason = plugin.status(now)
    pool = plugin.pool
    served = (t for t in plugin.targets if t.kind == "method" and t.curation.enabled)
    targets = [t for t in served if t.allows(caller)]
    checked = max((r.checked_at or 0 for r in pool.replicas.values()), default=0)
    return {
        "id": plugin.name,
        "name": plugin.name,
        "version": pool.contracts[0].spec.version if pool.contracts else None,
        "protocol": pool.protocol,
        "status": status,
        "reason": reason,
        "last_health_check": datetime.fromtimestamp(checked, UTC) if checked else None,
        "input_schema_hash": _hash([t.method.input for t in targets]),
        "output_schema_hash": _hash([t.method.output for t in targets]),
        "methods": [t.method.name for t in targets],
        "withheld": sorted(name for name in plugin.withheld if caller.may(plugin.name, name)),
        "replicas": [replica_summary(replica, now) for replica in pool.replicas.values()],
    }


def replica_summary(replica: Replica, now: float) -> dict[str, Any]:
    degraded = replica.status is Status.READY and replica.is_degraded(now)
    return {
        "address": replica.address,
        "status": Status.DEGRADED if degraded else replica.status,
        "reason": replica.reason,
        "in_flight": replica.load.in_flight,
        "pid": replica.pid,
    }


def _hash(schemas: list[Schema]) -> str | None:
    digests = [schema.digest for schema in schemas]
    return json_codec.digest(digests) if len(digests) > 1 else next(iter(digests), None)
