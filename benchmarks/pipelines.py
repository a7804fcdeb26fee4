"""What a pipeline adds to its calls: CPU for a node, parallelism, growth, and large values."""

import json
import statistics
import sys
import time
from typing import Any

from benchmarks import contenders, rig
from benchmarks.backend import Backend, Workload
from benchmarks.load import Contender, print_table
from cordis_runtime.ports import free_port

_LARGE = 30_000_000
_CHAIN = 20


def main(calls: int = 20_000, rounds: int = 9) -> None:
    with rig.Rig() as on:
        _cpu_for_a_node(on, calls, rounds)
        _side_by_side(on)
        _growth(on)
    _large_values()


def _cpu_for_a_node(on: rig.Rig, calls: int, rounds: int) -> None:
    backend = Backend(on)
    guarded = chain(_CHAIN)
    for number, node in enumerate(guarded[1:]):
        node["condition"] = f"$.n{number}.output.temperature > 0 && $.city.size() > 0"
    pipelines = {"paths": chain(_CHAIN), "conditions": guarded}
    gateway = _gateway(on, backend.plugin(), **pipelines)
    runs = [_run(name, gateway, backend.workload) for name in pipelines]
    direct = contenders.direct("direct", gateway, backend.workload)

    def cpu_us(contender: Contender, nodes: int) -> float:
        # A count, not a time: runs that were cut off would cost CPU and not be counted.
        return contender.run(calls=max(calls // nodes, 64)).cpu_us / nodes

    names = ("a direct call", "a node that maps paths", "the same with a CEL condition")
    samples = [[cpu_us(direct, 1), *(cpu_us(r, _CHAIN) for r in runs)] for _ in range(rounds + 1)]
    costs = [statistics.median(column) for column in zip(*samples[1:], strict=True)]
    rows = [[n, f"{us:.0f}", f"{us / costs[0]:.2f}"] for n, us in zip(names, costs, strict=True)]
    print_table(f"Pipelines: a chain of {_CHAIN} nodes", ["", "CPU µs", "x direct"], rows)


def _side_by_side(on: rig.Rig) -> None:
    port = free_port()
    command = [sys.executable, rig.ROOT / "benchmarks/plugin.py"]
    plugin = on.start(command, port, rig.LOAD_CORE, {"CORDIS_PORT": str(port)}).wait_ready()
    nodes = [{"id": f"n{n}", "capability": "wait", "input_mapping": {"ms": 100}} for n in range(20)]
    gateway = _gateway(on, {"name": "weather", "endpoint": plugin.url}, waits=nodes)
    run = _run("waits", gateway, Workload({}, {node["id"]: 100 for node in nodes}))
    row = ["20 nodes of 100 ms each", f"{_median_ms(run, 9):.0f}"]
    print_table("Pipelines: side by side", ["", "ms"], [row])


def _growth(on: rig.Rig) -> None:
    backend, sizes = Backend(on), (100, 300, 1000)
    pipelines = {f"chain{size}": chain(size) for size in sizes}
    pipelines |= {f"fan{size}": _fan(size) for size in sizes}
    gateway = _gateway(on, backend.plugin(), **pipelines)
    rows = []
    for size in sizes:
        times = [
            _median_ms(_run(f"{shape}{size}", gateway, backend.workload), 9)
            for shape in ("chain", "fan")
        ]
        rows.append([f"{size:,}", *(f"{ms:.1f} ({ms * 1000 / size:.0f})" for ms in times)])
    heads = ["nodes", "in a chain, ms (µs a node)", "all at once, ms (µs a node)"]
    print_table("Pipelines: growth", heads, rows)


def _large_values() -> None:
    rows = []
    for kind, field in (("base64", "image"), ("nested JSON", "readings")):
        large = Workload.of(_LARGE, nested=field == "readings")
        sent = Workload(large.params, Workload.of().result)
        cases = {
            "sent to each node in turn": (chain(4, **{field: f"$.{field}"}), sent),
            "sent to all at once": (_fan(4, **{field: f"$.{field}"}), sent),
        }
        if field == "image":
            relay = chain(4, image="$.image")
            for number, node in enumerate(relay[1:]):
                node["input_mapping"]["image"] = f"$.n{number}.output.image"
            cases["sent and given back by each"] = (relay, large)
        for name, (nodes, workload) in cases.items():
            with rig.Rig() as on:  # a new gateway, as a peak cannot be reset
                gateway = _gateway(on, Backend(on, workload).plugin(), large=nodes)
                run, before = _run("large", gateway, workload), gateway.memory_mb()
                ms = _median_ms(run, 1)
                added = (gateway.peak_memory_mb() - before) * 1e6 / len(run.data)
            rows.append([f"{kind}, {name}", f"{ms:,.0f}", f"{added:.1f}"])
    print_table("Pipelines: 30 MB through four nodes", ["", "ms", "added memory / size"], rows)


def chain(length: int, **more: str) -> list[dict[str, Any]]:
    cities = ["$.city", *(f"$.n{number}.output.condition" for number in range(length - 1))]
    return [_node(number, city=city, **more) for number, city in enumerate(cities)]


def _fan(width: int, **more: str) -> list[dict[str, Any]]:
    return [_node(number, city="$.city", **more) for number in range(width)]


def _node(number: int, **mapping: str) -> dict[str, Any]:
    mapping["unit"] = "$.unit"
    return {"id": f"n{number}", "capability": "forecast", "input_mapping": mapping}


def _gateway(on: rig.Rig, plugin: dict[str, Any], **pipelines: list[dict[str, Any]]) -> rig.Server:
    files = {f"{name}.yaml": json.dumps({"nodes": nodes}) for name, nodes in pipelines.items()}
    return on.gateway([plugin], files, pipelines=list(files))


def _run(name: str, gateway: rig.Server, workload: Workload) -> Contender:
    def is_right(answer: Any) -> bool:
        if answer["meta"]["status"] != "success":
            return False
        outputs = [node["output"] for node in answer["nodes"].values()]
        return answer["result"] == workload.result or all(o == workload.result for o in outputs)

    path = f"/api/v1/pipelines/{name}/run"
    return Contender(name, gateway, path, {"input": workload.params}, is_right, rig.AUTH)


def _median_ms(run: Contender, count: int) -> float:
    """As a caller sees it, up to the last byte of the answer."""
    times = []
    for _ in range(count):
        started = time.perf_counter()
        status, answer = rig.fetch(run.server.url + run.path, run.data, run.headers)
        times.append((time.perf_counter() - started) * 1000)
        if status != 200 or not run.is_right(json.loads(answer)):
            sys.exit(f"{run.name} gave a wrong answer: HTTP {status} {answer[:600]!r}")
    return statistics.median(times)


if __name__ == "__main__":
    main()
