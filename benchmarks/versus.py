"""`python -m benchmarks.versus DIR`: this checkout beside another one, in one run."""

import sys
from pathlib import Path

from benchmarks import contenders, rig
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


def main(other: Path) -> None:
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


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
