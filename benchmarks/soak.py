"""Mixed calls with faults, for long enough that every history is full: nothing may then grow."""

import argparse
import itertools
import os
import re
import signal
import statistics
import sys
import time
from collections import Counter
from typing import NamedTuple

import uvloop

from benchmarks import contenders, rig
from benchmarks.backend import STRICTER_CONTRACT, Backend
from benchmarks.callers import Callers
from benchmarks.chaos import PLUGIN
from benchmarks.load import Contender, print_table
from cordis_harness.policies.latency import BASELINE_S

SECONDS = 2 * (BASELINE_S + 60)
STEP_S = 15  # a plugin that is killed more often is restarted ever later
FLAT = {"mb": 1.0, "files": 8, "tasks": 4, "series": 0}  # the most growth in the second half
PIPELINE = """
nodes:
  - {id: first, capability: forecast/forecast, input_mapping: {city: $.city}}
  - {id: second, capability: forecast/forecast, input_mapping: {city: $.first.output.condition}}
"""


class Reading(NamedTuple):
    mb: float
    files: int
    tasks: int
    series: int


def main(seconds: float = SECONDS) -> None:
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
                seconds,
            )
        )


async def _soak(
    gateway: rig.Server, doors: list[Contender], forecast: object, seconds: float
) -> None:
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

    rows, readings, endings, began = [], [], Counter[str](), time.monotonic()
    for step in range(1, max(int(seconds / STEP_S), 3) + 1):
        await callers.until_ready("tool", 2)
        os.kill((await callers.pids("tool"))[0], signal.SIGKILL)
        await callers.send("POST", "/api/v1/reload")
        ends = began + step * STEP_S
        tally = await callers.drive(one_call, lambda _, t=ends: time.monotonic() > t, callers=64)
        endings += tally.endings
        metrics = rig.fetch(gateway.url + "/metrics", None, rig.AUTH)[1].decode()
        tasks = int(re.findall(r"^cordis_tasks (\d+)", metrics, re.MULTILINE)[0])
        series = sum(not line.startswith("#") for line in metrics.splitlines())
        readings.append(
            now := Reading(gateway.memory_mb(), gateway.process.num_fds(), tasks, series)
        )
        rows.append(
            [f"{ends - began:.0f}", f"{endings.total():,}", f"{now.mb:.1f}", *map(str, now[1:])]
        )
    print_table(
        f"Soak: {dict(endings)}", ["s", "calls", "MB", "open files", "tasks", "series"], rows
    )
    grown = growth(readings[len(readings) // 2 :])
    print("Growth over the second half:", ", ".join(f"{k} {v:+.1f}" for k, v in grown.items()))
    if endings["wrong"] + endings["internal_error"] + endings["connection lost"]:
        sys.exit("the soak had wrong answers")
    if growing := [name for name, most in FLAT.items() if grown[name] > most]:
        sys.exit(f"these were not flat: {', '.join(growing)}")


def growth(readings: list[Reading]) -> dict[str, float]:
    """From the first to the last, by the median slope between any two: one step is no trend."""

    def rise(values: list[float]) -> float:
        pairs = itertools.combinations(enumerate(values), 2)
        return statistics.median((b - a) / (j - i) for (i, a), (j, b) in pairs) * (len(values) - 1)

    return {name: rise([getattr(r, name) for r in readings]) for name in Reading._fields}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, default=SECONDS)
    main(parser.parse_args().seconds)
