"""A pipeline's graph with each node's recent figures, and where a run spends its time."""

from typing import Any

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.target import Target
from cordis_harness.dashboard import history, inventory
from cordis_harness.dashboard.window import Window
from cordis_harness.pipelines.registry import bound_of, graph_of
from cordis_harness.telemetry.recorder import Recorder


def view(target: Target, catalog: Catalog, recorder: Recorder, window: Window) -> dict[str, Any]:
    name, bound = target.plugin, bound_of(target)
    described = {node["id"]: node for node in graph_of(target)["nodes"]}
    nodes = [
        described[node.id]
        | {"after": [earlier.id for earlier in node.waits_for]}
        | _served_by(bound.targets.get(node.id), catalog, window.now)
        | window.figures(recorder.nodes.get((name, node.id)))
        for node in bound.pipeline.order
    ]
    mark_slowest_path(nodes)
    runs = recorder.traces.runs_of(name)
    return window.figures(recorder.pipelines.get((name,))) | {
        "id": name,
        "description": bound.pipeline.settings.description,
        "faults": faults_of(target),
        "nodes": nodes,
        "runs": history.headlines(recorder.traces, runs),
        "latest_run": history.waterfall(runs[0]) if runs else None,
    }


def faults_of(target: Target) -> list[str]:
    return [str(fault) for fault in bound_of(target).faults]


def mark_slowest_path(nodes: list[dict[str, Any]]) -> None:
    """Marks the critical path, and its slowest node as the bottleneck.

    Each node comes after all that it waits for.
    """
    ends_at: dict[str, float] = {}
    for node in nodes:
        start = max((ends_at[earlier] for earlier in node["after"]), default=0)
        ends_at[node["id"]] = start + (node["p95_ms"] or 0)
    if len(nodes) < 2 or not any(ends_at.values()):
        return
    by_id = {node["id"]: node for node in nodes}
    path = [by_id[max(ends_at, key=ends_at.__getitem__)]]
    while path[-1]["after"]:
        path[-1]["waits_longest_for"] = max(path[-1]["after"], key=ends_at.__getitem__)
        path.append(by_id[path[-1]["waits_longest_for"]])
    max(path, key=lambda node: node["p95_ms"] or 0)["is_bottleneck"] = True


def _served_by(target: Target | None, catalog: Catalog, now: float) -> dict[str, Any]:
    if target is None:
        return {"status": "UNHEALTHY", "replicas": []}
    plugin = catalog.plugins.get(target.plugin)
    return {
        "plugin": target.plugin,
        "method": target.method.name,
        "is_pipeline": target.kind == "pipeline",
        "status": plugin.status(now)[0] if plugin else "READY",
        "replicas": inventory.replicas(plugin, now) if plugin else [],
    }
