"""`make bench` runs the usual suites; `make bench ARGS="payloads soak"` runs those named."""

import argparse
import platform

from benchmarks import (
    audit,
    connected,
    documents,
    doors,
    payloads,
    pipelines,
    runs,
    scale,
    sdk,
    search,
    soak,
    stdio,
)

USUAL = {
    "doors": doors.main,
    "callers": doors.by_callers,
    "stdio": stdio.main,
    "sdk": sdk.main,
    "pipelines": pipelines.main,
    "runs": runs.main,
}
LONGER = {
    "payloads": payloads.main,
    "connected": connected.main,
    "search": search.main,
    "catalog": scale.main,
    "documents": documents.main,
    "audit": lambda: audit.main([]),
    "soak": soak.main,
}

parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(USUAL | LONGER)}; or all")
names = parser.parse_args().suites or list(USUAL)
suites = USUAL | LONGER
if unknown := set(names) - {*suites, "all"}:
    parser.error(f"there is no suite {unknown.pop()}")
print(f"Python {platform.python_version()}, {platform.machine()}")
for name in suites if "all" in names else names:
    suites[name]()
