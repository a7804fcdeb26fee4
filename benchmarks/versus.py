"""`python -m benchmarks.versus DIR [gateway] [sdk]`: this checkout beside another one."""

import random
import sys
from pathlib import Path

from benchmarks import contenders, rig, sdk
from benchmarks.backend import Backend, Workload
from benchmarks.load import interleaved, print_table

WAYS = [
    ("jsonrpc", contenders.direct),
    ("jsonrpc", contenders.chat),
    ("openapi", contenders.mcp),
    ("mcp", contenders.mcp),
]
LOADS = {
    "100 B": (None, {"seconds": 1, "rounds": 7}),
    "1 MB": (1_000_000, {"callers": 4, "calls": 40, "rounds": 5}),
}


def gateways(other: Path) -> None:
    rows = []
    for size_name, (size, load) in LOADS.items():
        for protocol, way_in in WAYS:
            with rig.Rig() as on:
                backend = Backend(on, Workload.of(size, nested=True)) if size else Backend(on)
                plugins = [backend.plugin(protocol)]
                pair = [
                    way_in(name, on.gateway(plugins, checkout=root), backend.workload)
                    for name, root in (("ours", rig.ROOT), ("other", other))
                ]
                ours, theirs = (s.calls_per_s for s in interleaved(pair, **load).values())
            name = f"{size_name}, {way_in.__name__}, {protocol} backend"
            rows.append([name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"])
    print_table("Calls a second", ["", "this", "other", "ratio"], rows)


def sdks(other: Path) -> None:
    chance, large = random.Random(0), LOADS["1 MB"][1]
    bulks = {
        "1 MB of base64": {"image": Workload.of(1_000_000).params["image"]},
        "1 MB of objects": {"readings": Workload.of(1_000_000, nested=True).params["readings"]},
        "1 MB of doubles": {"vector": [chance.uniform(0.001, 1) for _ in range(50_000)]},
    }
    cases = {"100 B": ("forecast", Workload.of(), LOADS["100 B"][1])}
    for name, given in bulks.items():
        bulk = dict.fromkeys(("image", "readings", "vector")) | given
        cases[name] = ("echo", Workload({"bulk": bulk}, bulk), large)
    rows = []
    for name, (method, work, load) in cases.items():
        with rig.Rig() as on:
            roots = {"ours": rig.ROOT, "other": other}
            pair = [sdk.contender(who, on, method, work, root) for who, root in roots.items()]
            ours, theirs = interleaved(pair, **load).values()
        figures = (ours.calls_per_s, theirs.calls_per_s, ours.cpu_us, theirs.cpu_us)
        ratio = ours.calls_per_s / theirs.calls_per_s
        rows.append([name, *(f"{figure:,.0f}" for figure in figures), f"{ratio:.2f}"])
    heads = ["", "this", "other", "this, CPU µs", "other, CPU µs", "ratio"]
    print_table("Calls a second to an SDK plugin", heads, rows)


if __name__ == "__main__":
    suites = {"gateway": gateways, "sdk": sdks}
    for suite in sys.argv[2:] or suites:
        suites[suite](Path(sys.argv[1]).absolute())
