"""Loading large OpenAPI documents: time, memory, and how long other calls wait meanwhile."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import rig
from benchmarks.backend import Backend
from benchmarks.load import print_table
from benchmarks.replay.run import WELL_KNOWN


def main() -> None:
    rows = []
    for name in ("github", "stripe", "kubernetes"):
        cpu_s, memory_mb, peak_mb, held_s = _cordis(WELL_KNOWN[name])
        their_cpu_s, their_peak_mb = _fastmcp(WELL_KNOWN[name])
        ours = [f"{cpu_s:.2f}", f"{memory_mb:.0f}", f"{peak_mb:.0f}", f"{held_s * 1000:.0f}"]
        theirs = [f"{their_cpu_s:.2f}", f"{their_peak_mb:.0f}", f"{their_cpu_s / cpu_s:.1f}"]
        rows.append([name, *ours, *theirs])
    columns = [
        "",
        "CPU s",
        "MB",
        "peak MB",
        "longest wait, ms",
        "FastMCP CPU s",
        "peak MB",
        "ratio",
    ]
    print_table("Loading an OpenAPI document", columns, rows)


def _cordis(document: Path) -> tuple[float, float, float, float]:
    """A running gateway gets the document by a reload, while it is asked for its health."""
    with rig.Rig() as on, ThreadPoolExecutor(1) as pool:
        small = Backend(on).plugin("openapi")
        gateway = on.gateway([small])
        file = Path(gateway.popen.args[-1])  # type: ignore[index,arg-type]
        config = json.loads(file.read_text())
        config["plugins"].append(small | {"name": "large", "spec": str(document)})
        file.write_text(json.dumps(config))
        before, held_s = gateway.cpu_s(), 0.0
        reload = pool.submit(rig.fetch, f"{gateway.url}/api/v1/reload", b"", rig.AUTH)
        while not reload.done():
            started = time.monotonic()
            rig.fetch(f"{gateway.url}/health")
            held_s = max(held_s, time.monotonic() - started)
            time.sleep(0.02)
        measured = gateway.cpu_s() - before, gateway.memory_mb(), gateway.peak_memory_mb(), held_s
        listed = json.loads(rig.fetch(f"{gateway.url}/api/v1/capabilities", None, rig.AUTH)[1])
        assert [plugin["status"] for plugin in listed] == ["READY", "READY"], reload.result()
        return measured


def _fastmcp(document: Path) -> tuple[float, float]:
    command = [rig.peers_python(), rig.ROOT / "benchmarks/peers/fastmcp_load.py", document]
    done = subprocess.run(rig.pinned(rig.TESTED_CORE, command), capture_output=True, check=True)
    cpu_s, peak_mb = map(float, done.stdout.split()[-2:])
    return cpu_s, peak_mb


if __name__ == "__main__":
    main()
