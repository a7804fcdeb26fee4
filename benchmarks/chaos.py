"""`make chaos`: bounded load on loopback while replicas fail and callers misbehave."""

import argparse
import asyncio
import contextlib
import os
import random
import signal
import statistics
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import uvloop

from benchmarks import contenders, crashes, rig, rude, users
from benchmarks.backend import Backend, Workload
from benchmarks.callers import Callers, Tally
from benchmarks.load import print_table, quantile, read_timings
from cordis_runtime.ports import free_port

PLUGIN = {"name": "tool", "path": str(rig.ROOT / "benchmarks/plugin.py"), "replicas": 3}
WORK = Workload.of()
Fault = Callable[[Callers], Awaitable[None]]


async def kill(callers: Callers) -> None:
    await asyncio.sleep(2)
    _signal(await _victim(callers), signal.SIGKILL)


async def freeze(callers: Callers) -> None:
    await asyncio.sleep(0.5)
    await _pause(await _victim(callers), 1.5)


async def slow(callers: Callers) -> None:
    pid = await _victim(callers)
    for _ in range(20):
        await _pause(pid, 0.095)
        await asyncio.sleep(0.005)


async def reload(callers: Callers) -> None:
    await asyncio.sleep(0.05)
    answer = await callers.send("POST", "/api/v1/reload")
    assert answer.get("status") == "reloaded", answer


async def _victim(callers: Callers) -> int:
    return random.choice(await callers.pids("tool"))


async def _pause(pid: int, seconds: float) -> None:
    _signal(pid, signal.SIGSTOP)
    try:
        await asyncio.sleep(seconds)
    finally:
        _signal(pid, signal.SIGCONT)


def _signal(pid: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


async def scenario(
    title: str,
    fault: Fault,
    *,
    calls: int = 0,
    faults: int = 0,
    writes: bool = False,
    **settings: Any,
) -> tuple[list[str], bool]:
    """Runs until both counts are reached. Gives its row, and whether the promise held."""
    with rig.Rig() as on:
        journal = on.directory() / "journal"
        callers = Callers(on.gateway([{**PLUGIN, "env": {"JOURNAL": str(journal)}, **settings}]))
        await callers.until_ready("tool", 3)
        made = 0

        async def keep_faulting() -> None:
            nonlocal made
            while True:
                await fault(callers)
                made += 1

        def one_call(serial: int) -> Awaitable[str]:
            if writes:
                return callers.call("write", {"serial": serial}, serial)
            return callers.call("forecast", WORK.params, WORK.result)

        async with asyncio.TaskGroup() as group:
            faulting = group.create_task(keep_faulting())
            tally = await callers.drive(one_call, lambda serial: serial >= calls and made >= faults)
            faulting.cancel()
        runs = Counter(journal.read_text().split())
    twice = sum(count > 1 for count in runs.values())
    journal_is_whole = not writes or len(runs) >= tally.endings["success"]
    # A write that a fault catches in flight fails, but no other may.
    may_fail = (made + 1) * 100 if writes else 0
    held = (
        not twice and journal_is_whole and not tally.endings["wrong"] and tally.failed <= may_fail
    )
    return [
        title,
        str(made),
        f"{tally.endings.total():,}",
        str(tally.failed),
        str(twice) if writes else "",
        *_waits(tally),
    ], held


def _waits(tally: Tally) -> list[str]:
    ordered = sorted(tally.waits_ms)
    return [f"{quantile(ordered, share):.1f}" for share in (0.5, 0.99, 1)]


def beside_a_hanging_plugin() -> bool:
    """1,000 callers wait on a plugin that never answers; each calls again when it times out."""
    with rig.Rig() as on:
        backend, port = Backend(on), free_port()
        command = [sys.executable, PLUGIN["path"]]
        hanging = on.start(command, port, rig.LOAD_CORE, {"CORDIS_PORT": str(port)}).wait_ready()
        gateway = on.gateway([backend.plugin(), {"name": "hanging", "endpoint": hanging.url}])
        healthy = contenders.direct("healthy", gateway, backend.workload)
        stuck = contenders.direct(
            "stuck", gateway, Workload({"ms": 3_600_000}, {}), "hanging", "wait"
        )
        healthy.run(seconds=1)
        alone, beside = [], []
        for _ in range(3):
            alone.append(healthy.run(seconds=4).p99_ms)
            crowd, timings = stuck.start(1000, "-D5")
            rig.wait_until(
                lambda: (
                    b'"in_flight":1000'
                    in rig.fetch(gateway.url + "/api/v1/capabilities", None, rig.AUTH)[1]
                )
            )
            beside.append(healthy.run(seconds=4).p99_ms)
            crowd.communicate()
            assert not read_timings(timings), "the hanging plugin answered"
    p99s = statistics.median(alone), statistics.median(beside)
    rows = [["alone", f"{p99s[0]:.2f}"], ["beside 1,000 hanging calls", f"{p99s[1]:.2f}"]]
    print_table("A healthy plugin under 64 callers", ["", "p99 ms"], rows)
    return p99s[1] <= 2 * p99s[0]


async def scenarios() -> bool:
    outcomes = [
        await scenario("killed every 2 s", kill, calls=100_000, faults=5),
        await scenario(
            "killed, not idempotent",
            kill,
            calls=50_000,
            faults=5,
            writes=True,
        ),
        await scenario("frozen for 1.5 s", freeze, calls=50_000, faults=4, attempt_timeout_ms=500),
        await scenario(
            "frozen, not idempotent",
            freeze,
            faults=4,
            writes=True,
            attempt_timeout_ms=500,
        ),
        await scenario("slowed 20-fold", slow, calls=50_000, faults=4),
        await scenario("reloaded", reload, faults=100),
    ]
    heads = ["", "faults", "calls", "failed", "run twice", "p50 ms", "p99 ms", "longest ms"]
    print_table("Three replicas, no fallback, 32 callers", heads, [row for row, _ in outcomes])
    return all(held for _, held in outcomes)


def main() -> None:
    scenes: dict[str, Callable[[], bool]] = {
        "replicas": lambda: uvloop.run(scenarios()),
        "hanging": beside_a_hanging_plugin,
        "users": lambda: uvloop.run(users.scene()),
        "crashes": lambda: uvloop.run(crashes.scene(options.runs, options.kills)),
        "rude": lambda: uvloop.run(rude.scene(options.seconds, options.only)),
    }
    parser = argparse.ArgumentParser(prog="make chaos ARGS=")
    parser.add_argument("scenes", nargs="*", help=f"any of {', '.join(scenes)}; by default, all")
    parser.add_argument("--seconds", type=float, default=rude.SECONDS, help="how long `rude` runs")
    parser.add_argument("--only", choices=rude.TROUBLES, default="", help="one of its troubles")
    parser.add_argument("--runs", type=int, default=crashes.RUNS, help="for `crashes`")
    parser.add_argument("--kills", type=int, default=crashes.KILLS, help="for `crashes`")
    options = parser.parse_args()
    if unknown := set(options.scenes) - set(scenes):
        parser.error(f"there is no scene {unknown.pop()}")
    if failed := [name for name in options.scenes or scenes if not scenes[name]()]:
        sys.exit(f"a promise did not hold in: {', '.join(failed)}")


if __name__ == "__main__":
    main()
