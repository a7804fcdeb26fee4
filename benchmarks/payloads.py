"""Larger calls, and what the largest do to the small calls beside them."""

from benchmarks import contenders, rig
from benchmarks.backend import Backend, Workload
from benchmarks.contenders import FASTMCP
from benchmarks.load import interleaved, print_samples, print_table, quantile, read_timings

SIZES = {
    "15 KB": (15_000, {"callers": 64, "seconds": 2}),
    "1 MB": (1_000_000, {"callers": 4, "calls": 60}),
    "30 MB": (30_000_000, {"callers": 1, "calls": 2}),
}
SHAPES = {"base64 text": False, "small objects": True}


def main() -> None:
    for size_name, (size, load) in SIZES.items():
        for shape, nested in SHAPES.items():
            with rig.Rig() as on:
                backend = Backend(on, Workload.of(size, nested=nested))
                gateway, work = on.gateway([backend.plugin()]), backend.workload
                like_for_like = on.gateway([backend.plugin("openapi")])
                field = [
                    contenders.direct("direct", gateway, work),
                    contenders.mcp("MCP", gateway, work),
                    contenders.chat("chat tools", gateway, work),
                    contenders.mcp("MCP, openapi backend", like_for_like, work),
                    contenders.fastmcp(on, backend),
                ]
                print_samples(
                    f"{size_name} of {shape}, each way", interleaved(field, **load), FASTMCP
                )
    rows = [
        [shape, *_small_calls_beside_a_large_one(nested=nested)] for shape, nested in SHAPES.items()
    ]
    print_table("Small calls while 30 MB calls run", ["", "p99 ms", "longest ms"], rows)


def _small_calls_beside_a_large_one(*, nested: bool) -> list[str]:
    with rig.Rig() as on:
        small, large = Backend(on), Backend(on, Workload.of(30_000_000, nested=nested))
        gateway = on.gateway([small.plugin(), large.plugin(name="large")])
        heavy = contenders.direct("large", gateway, large.workload, "large")
        heavy.verify()
        probe, timings = contenders.direct("small", gateway, small.workload).start(
            1, "-D6", "--rps=200"
        )
        load, heavy_timings = heavy.start(1, "-D6")
        probe.communicate()
        load.communicate()
        rows = read_timings(timings)
        assert {status for status, _ in rows + read_timings(heavy_timings)} == {200}
        waits = sorted(wait for _, wait in rows)
        return [f"{quantile(waits, 0.99):.1f}", f"{waits[-1]:.1f}"]
