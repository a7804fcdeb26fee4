"""Start-up, reload and calls as the catalog grows; and how quickly commands start."""

import statistics
import subprocess
import time
from collections.abc import Callable

from benchmarks import contenders, rig
from benchmarks.backend import Backend
from benchmarks.load import interleaved, print_samples, print_table

COUNTS = (10, 500, 5000)


def main() -> None:
    with rig.Rig() as on:
        rows, field = [], []
        for count in COUNTS:
            backend = Backend(on, methods=count)
            gateways = [_serving(on, backend) for _ in range(3)]
            gateway, work = gateways[-1][0], backend.workload
            for spare, _ in gateways[:-1]:
                spare.stop()
            ready_s = statistics.median(seconds for _, seconds in gateways)
            time.sleep(1)  # what follows a start, such as storing the tools' definitions
            idle_mb = gateway.memory_mb()
            reload_ms = _median_ms(lambda url=gateway.url: _ok(f"{url}/api/v1/reload", b""))
            list_ms = _median_ms(lambda url=gateway.url: _ok(f"{url}/v1/tools"))
            rows.append(
                [
                    f"{count:,} methods",
                    f"{ready_s:.2f}",
                    f"{idle_mb:.0f}",
                    f"{reload_ms:.0f}",
                    f"{list_ms:.1f}",
                ]
            )
            field += [
                contenders.direct(f"direct, {count:,}", gateway, work),
                contenders.mcp(f"MCP, {count:,}", gateway, work),
            ]
        fastmcp = contenders.fastmcp(on, Backend(on)).server
        rows.append(
            ["FastMCP, 1 tool", f"{fastmcp.start_s:.2f}", f"{fastmcp.memory_mb():.0f}", "", ""]
        )
        print_table("Start-up and reload", ["", "ready s", "idle MB", "reload ms", "list ms"], rows)
        print_samples(
            "Calls by number of methods", interleaved(field, seconds=2), "direct, 10", "MCP, 10"
        )

        call = ["call", "forecast", "city=Oslo", "--url", field[0].server.url]
        rows = [
            [f"cordis {words[0]}", f"{_median_ms(lambda w=words: _run(w)):.0f}"]
            for words in (["--help"], call)
        ]
        print_table("Commands", ["", "ms"], rows)


def _serving(on: rig.Rig, backend: Backend) -> tuple[rig.Server, float]:
    """Timed until a call succeeds."""
    gateway = on.gateway([backend.plugin()])
    call = contenders.direct("first", gateway, backend.workload)
    rig.wait_until(lambda: rig.fetch(gateway.url + call.path, call.data, rig.AUTH)[0] == 200)
    return gateway, time.monotonic() - gateway.launched


def _ok(url: str, body: bytes | None = None) -> None:
    status, answer = rig.fetch(url, body, rig.AUTH)
    assert status == 200, answer


def _run(words: list[str]) -> None:
    subprocess.run(
        [*rig.CORDIS, *words], check=True, capture_output=True, env={"CORDIS_API_KEY": rig.KEY}
    )


def _median_ms(action: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        started = time.monotonic()
        action()
        times.append((time.monotonic() - started) * 1000)
    return statistics.median(times)
