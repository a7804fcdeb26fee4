"""A million mixed calls with faults: memory, sockets and tasks must stay flat."""

import os
import re
import signal
import sys

import uvloop

from benchmarks import contenders, rig
from benchmarks.backend import STRICTER_CONTRACT, Backend
from benchmarks.callers import Callers
from benchmarks.chaos import PLUGIN
from benchmarks.load import Contender, print_table

CALLS, STEPS = 1_000_000, 10
PIPELINE = """
nodes:
  - {id: first, capability: forecast/forecast, input_mapping: {city: $.city}}
  - {id: second, capability: forecast/forecast, input_mapping: {city: $.first.output.condition}}
"""


def main() -> None:
    with rig.Rig() as on:
        backend = Backend(on)
        by_city = {"key": "{city}", "failure_threshold": 1, "timeout_ms": 1}
        plugins = [
            backend.plugin(),
            backend.plugin(
                name="broken", contract="c.yaml", circuit_breaker=by_city, fallback=["empty"]
            ),
            {**PLUGIN, "replicas": 2},
        ]
        gateway = on.gateway(
            plugins, {"c.yaml": STRICTER_CONTRACT, "pair.yaml": PIPELINE}, pipelines=["pair.yaml"]
        )
        work = backend.workload
        uvloop.run(
            _soak(
                gateway,
                [contenders.mcp("MCP", gateway, work), contenders.chat("chat", gateway, work)],
                work.result,
            )
        )


async def _soak(gateway: rig.Server, doors: list[Contender], forecast: object) -> None:
    callers = Callers(gateway)

    async def one_call(serial: int) -> str:
        city = {"city": f"city {step} {serial}"}
        match serial % 20:
            case 0:
                return await callers.call("forecast", city, None, plugin="broken")
            case 1:
                return await callers.call(f"unknown {step} {serial}"[::-1], city, None)
            case 2:
                return await callers.call("forecast", {"city": serial}, None, plugin="forecast")
            case 3:
                return await callers.call(
                    "wait", {"ms": 1000 if serial % 100 == 3 else 0}, 0, timeout_ms=30
                )
            case 4:
                return await callers.call("pair", city, forecast)
            case 5 | 6 | 7 | 8:
                door = doors[serial % 2]
                return (
                    "success"
                    if door.is_right(await callers.send("POST", door.path, door.body, door.headers))
                    else "wrong"
                )
        return await callers.call("forecast", city, forecast, plugin="forecast")

    rows, endings = [], None
    for step in range(1, STEPS + 1):
        await callers.until_ready("tool", 2)
        os.kill((await callers.pids("tool"))[0], signal.SIGKILL)
        await callers.send("POST", "/api/v1/reload")
        tally = await callers.drive(one_call, lambda serial: serial >= CALLS // STEPS, callers=64)
        endings = tally.endings + endings if endings else tally.endings
        metrics = rig.fetch(gateway.url + "/metrics", None, rig.AUTH)[1].decode()
        tasks = re.findall(r"^cordis_tasks (\d+)", metrics, re.MULTILINE)[0]
        series = sum(not line.startswith("#") for line in metrics.splitlines())
        rows.append(
            [
                f"{step * CALLS // STEPS:,}",
                f"{gateway.memory_mb():.1f}",
                str(gateway.process.num_fds()),
                tasks,
                str(series),
            ]
        )
    print_table(
        f"Soak: {dict(endings or {})}", ["calls", "MB", "open files", "tasks", "series"], rows
    )
    if endings and endings["wrong"] + endings["internal_error"] + endings["connection lost"]:
        sys.exit("the soak had wrong answers")
