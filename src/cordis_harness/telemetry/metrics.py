"""The Prometheus exposition, put together at each scrape from counts kept elsewhere."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from cordis_harness.catalog.plugin import Plugin
from cordis_harness.catalog.replica import Status
from cordis_harness.policies.breaker import State
from cordis_harness.telemetry import gauges
from cordis_harness.telemetry.recorder import Recorder
from cordis_harness.telemetry.tally import BOUNDS, Tally
from cordis_protocol import __version__

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_LE = [*map(str, BOUNDS), "+Inf"]
_MEGABYTE = 1024 * 1024

# name: its labels, and its help. The suffix gives the type.
_FAMILIES = {
    "plugin_calls_total": ("plugin method status", "Calls of a method, by how they ended."),
    "plugin_duration_seconds": ("plugin method", "Time of a call, with its queueing and retries."),
    "plugin_attempts_total": ("plugin method", "Requests sent to the plugin, retries included."),
    "plugin_errors_total": ("plugin method kind", "Calls that ended in an error."),
    "plugin_fallbacks_total": ("plugin method strategy cause", "Calls answered by a fallback."),
    "plugin_contract_violations_total": ("plugin method", "Answers that broke the contract."),
    "plugin_circuit_openings_total": ("plugin method", "Times that a closed circuit opened."),
    "plugin_circuit_breaker_state": ("plugin state", "1 for the state of the worst circuit."),
    "plugin_tripped_circuits": ("plugin method state", "Keys that are open or half open."),
    "plugin_status": ("plugin status", "1 for the status that the plugin has."),
    "plugin_calls_in_flight": ("plugin", "Calls that hold one of the plugin's slots."),
    "plugin_calls_queued": ("plugin", "Calls that wait for a slot."),
    "plugin_replicas": ("plugin status", "Replicas, by status."),
    "replica_cpu_cores": ("plugin replica", "CPU in use, as the replica reports it."),
    "replica_memory_bytes": ("plugin replica", "Resident memory, as the replica reports it."),
    "replica_gpu_usage_ratio": ("plugin replica", "GPU in use, as the replica reports it."),
    "replica_gpu_memory_bytes": ("plugin replica", "GPU memory in use, as reported."),
    "replica_gpu_memory_free_bytes": ("plugin replica", "Free GPU memory, as reported."),
    "pipeline_runs_total": ("pipeline status", "Runs of a pipeline, by how they ended."),
    "pipeline_duration_seconds": ("pipeline", "Time of a run."),
    "pipeline_node_runs_total": ("pipeline node status", "Runs of a node, by how they ended."),
    "pipeline_node_duration_seconds": ("pipeline node", "Time of a node that was not skipped."),
    "stored_runs": ("status", "Unfinished runs in the database, of all gateways that share it."),
    "stored_runs_ended_total": ("outcome", "Stored runs whose end this gateway has stored."),
    "refused_requests_total": ("kind", "Requests turned away before they reached any method."),
    "requests_in_flight": ("", "Requests that the gateway is serving."),
    "bytes_in_flight": ("", "Memory that those requests hold, as the budget counts it."),
    "tasks": ("", "Tasks on the event loop. Steady growth is a leak."),
    "log_lines_dropped_total": ("", "Log lines lost because their reader was slow."),
    "build_info": ("version", "Always 1."),
}
_USAGE = {
    "cpu_percent": "replica_cpu_cores",
    "memory_mb": "replica_memory_bytes",
    "gpu_percent": "replica_gpu_usage_ratio",
    "gpu_memory_mb": "replica_gpu_memory_bytes",
    "gpu_memory_free_mb": "replica_gpu_memory_free_bytes",
}
_DETAILS = {
    "errors": "plugin_errors_total",
    "fallbacks": "plugin_fallbacks_total",
    "violations": "plugin_contract_violations_total",
    "openings": "plugin_circuit_openings_total",
}


async def exposition(
    recorder: Recorder,
    plugins: Sequence[Plugin],
    in_flight: Sized,
    held_bytes: int,
    unfinished_runs: Mapping[str, int],
    ended_runs: Mapping[str, int],
) -> bytes:
    scrape = _Scrape(recorder)
    now = time.monotonic()
    for plugin in plugins:
        scrape.read_plugin(plugin, now)
    for name, counts in (
        ("refused_requests_total", recorder.refused),
        ("stored_runs", unfinished_runs),
        ("stored_runs_ended_total", ended_runs),
    ):
        for label, count in counts.items():
            scrape.add(name, count, label)
    scrape.add("requests_in_flight", len(in_flight))
    scrape.add("bytes_in_flight", held_bytes)
    scrape.add("tasks", len(asyncio.all_tasks()))
    scrape.add("log_lines_dropped_total", recorder.writer.dropped)
    scrape.add("build_info", 1, __version__)
    # With thousands of methods the rest takes long, and calls must go on meanwhile.
    return await asyncio.to_thread(generate_latest, scrape)


class _Scrape:
    def __init__(self, recorder: Recorder) -> None:
        self._families = {name: _new_family(name) for name in _FAMILIES}
        self._methods = dict(recorder.methods)
        self._pipelines = dict(recorder.pipelines)
        self._nodes = dict(recorder.nodes)

    def add(self, name: str, value: float, *labels: str) -> None:
        self._families[name].add_metric(labels, value)

    def read_plugin(self, plugin: Plugin, now: float) -> None:
        name, replicas = plugin.name, plugin.pool.replicas.values()
        circuits = list(gauges.tripped_circuits(plugin, now))
        worst, present = gauges.worst_state(circuits), plugin.status(now)[0]
        for state in State:
            self.add("plugin_circuit_breaker_state", state is worst, name, state)
        for (method, state), count in Counter((c.method, c.state) for c in circuits).items():
            if method:
                self.add("plugin_tripped_circuits", count, name, method, state)
        for status in Status:
            self.add("plugin_status", status is present, name, status.lower())
            if status is not Status.DEGRADED:
                count = sum(replica.status is status for replica in replicas)
                self.add("plugin_replicas", count, name, status.lower())
        self.add("plugin_calls_in_flight", plugin.limiter.running, name)
        self.add("plugin_calls_queued", gauges.queued(plugin), name)
        for address, replica in {r.address: r for r in plugin.pool.ready}.items():
            for figure, value in gauges.usage(replica).items():
                if value is not None:
                    scaled = round(value * _MEGABYTE) if figure.endswith("_mb") else value / 100
                    self.add(_USAGE[figure], scaled, name, address)

    def collect(self) -> Iterator[Metric]:
        """Runs beside the event loop, so it copies each collection in one step before reading."""
        self._read_tallies(self._methods, "plugin_calls_total", "plugin_duration_seconds")
        self._read_tallies(self._pipelines, "pipeline_runs_total", "pipeline_duration_seconds")
        self._read_tallies(
            self._nodes, "pipeline_node_runs_total", "pipeline_node_duration_seconds"
        )
        for labels, tally in self._methods.items():
            self.add("plugin_attempts_total", tally.attempts, *labels)
            # `increase()` misses the first step of a series that does not start at zero.
            details = {("violations",): 0, ("openings",): 0, **tally.details}
            for (detail, *own_labels), count in details.items():
                self.add(_DETAILS[detail], count, *labels, *own_labels)
        for labels, tally in self._nodes.items():
            self.add("pipeline_node_runs_total", tally.details["skipped",], *labels, "skipped")
        yield from self._families.values()
        yield from ProcessCollector(registry=None).collect()

    def _read_tallies(self, tallies: Mapping[Any, Tally], counter: str, histogram: str) -> None:
        for labels, tally in tallies.items():
            for status, count in dict(tally.calls).items():
                self.add(counter, count, *labels, status)
            buckets = list(zip(_LE, itertools.accumulate(list(tally.buckets)), strict=True))
            self._families[histogram].add_metric(labels, buckets, tally.seconds)


def _new_family(name: str) -> Any:
    labels, text = _FAMILIES[name]
    types = {"total": CounterMetricFamily, "seconds": HistogramMetricFamily}
    family = types.get(name.rpartition("_")[2], GaugeMetricFamily)
    return family(f"cordis_{name}", text, labels=labels.split())
