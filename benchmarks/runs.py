"""Stored runs: their CPU beside Temporal's, a full store, and what they cost ordinary calls."""

import contextlib
import functools
import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import contenders, rig
from benchmarks.backend import Backend
from benchmarks.load import print_table
from benchmarks.pipelines import chain
from cordis_client import Client
from cordis_runtime.serving import free_port

_CALLERS = 8
_STORED = 100_000
_SETTLE_S = 1.5  # for the work that follows a run's end, such as deleting its checkpoints
_STEADY_CALLS, _STEADY_RUNS = 2000, 10  # a second
_FLAT_OUT_S = 6  # runs that give way take seconds to end
_TEMPORAL = "temporalio-cli=1.7.0"


class Site:
    """A gateway with a chain of ten writes."""

    def __init__(self, on: rig.Rig, backend: Backend) -> None:
        self.data_dir, self._workload = on.directory(), backend.workload
        self.server = on.gateway(
            [backend.plugin(idempotent=False)],
            {"ten.yaml": json.dumps({"nodes": chain(10)})},
            pipelines=["ten.yaml"],
            data_dir=str(self.data_dir),
        )
        self.client = on.enter_context(Client(self.server.url, rig.KEY))

    def start(self) -> str:
        return self.client.start("ten", self._workload.params, idempotency_key=uuid.uuid4().hex).id

    def finish(self, run_id: str) -> None:
        result = self.client.wait(run_id, 60)
        if result.value != self._workload.result or len(result.nodes or ()) != 10:
            sys.exit(f"a run gave a wrong answer: {result}")

    def run(self, count: int) -> None:
        with ThreadPoolExecutor(_CALLERS) as pool:
            list(pool.map(lambda _: self.finish(self.start()), range(count)))


def main(runs: int = 60, rounds: int = 3) -> None:
    with rig.Rig() as on:
        _beside_temporal(on, Backend(on), runs, rounds)
    with rig.Rig() as on:
        backend = Backend(on)
        _with_a_full_store(on, backend, 2 * runs)
        _ordinary_calls(on, backend, rounds)


def _beside_temporal(on: rig.Rig, backend: Backend, runs: int, rounds: int) -> None:
    site, port, home = Site(on, backend), free_port(), on.directory()
    command = [
        _temporal(), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port,
        "--db-filename", home / "temporal.db", "--log-level", "error",
        "--dynamic-config-value", "frontend.enableServerVersionCheck=false",
    ]  # fmt: skip
    env = {"HOME": str(home), "XDG_CONFIG_HOME": str(home), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    server = on.start(command, port, env=env).wait_ready()
    rig.wait_until(lambda: b"Server:" in server.log.read_bytes())
    peer = [rig.peers_python(), rig.ROOT / "benchmarks/peers/temporal_worker.py"]
    peer.append(f"127.0.0.1:{port}")
    temporal = [server, on.start([*peer, "work"], 0, env=env)]

    def workflows(kind: str, count: int) -> None:
        subprocess.run([*peer, kind, str(count), str(_CALLERS)], check=True, timeout=120)

    def measure(run: Callable[[int], None], servers: list[rig.Server], count: int) -> float:
        before = sum(server.cpu_s() for server in servers)
        run(count)
        time.sleep(_SETTLE_S)
        return (sum(server.cpu_s() for server in servers) - before) / count * 1000

    contestants = {
        "Cordis, whose nodes call a plugin": (site.run, [site.server]),
        "Temporal, whose activities do nothing": (functools.partial(workflows, "usual"), temporal),
        "the same as local activities": (functools.partial(workflows, "local"), temporal),
    }
    for run, _ in contestants.values():
        run(_CALLERS)
    samples = [[measure(*one, runs) for one in contestants.values()] for _ in range(rounds)]
    costs = [statistics.median(column) for column in zip(*samples, strict=True)]
    rows = [
        [name, f"{ms:.1f}", f"{ms / costs[1]:.2f}", f"{sum(s.memory_mb() for s in servers):.0f}"]
        for (name, (_, servers)), ms in zip(contestants.items(), costs, strict=True)
    ]
    print_table("A stored run of ten writes", ["", "CPU ms", "x Temporal", "MB"], rows)


def _with_a_full_store(on: rig.Rig, backend: Backend, runs: int) -> None:
    sites = {"empty": Site(on, backend), f"{_STORED:,} runs": (full := Site(on, backend))}
    for site in sites.values():
        site.run(_CALLERS)
    time.sleep(_SETTLE_S)
    _fill(full.data_dir / "cordis.db")
    times: dict[str, list[tuple[float, ...]]] = {name: [] for name in sites}
    for _ in range(runs):
        for name, site in sites.items():
            began, run_id, started = time.perf_counter(), site.start(), time.perf_counter()
            site.finish(run_id)
            ended = time.perf_counter()
            read_s = _timed(site.client.get_run, run_id)
            list_s = _timed(site.client.list_runs, limit=_CALLERS)
            times[name].append((started - began, ended - began, read_s, list_s))
    rows = [
        [name, *(f"{statistics.median(one) * 1000:.2f}" for one in zip(*samples, strict=True))]
        for name, samples in times.items()
    ]
    print_table("One caller, median ms", ["store", "start", "whole run", "read", "list"], rows)


def _fill(database: Path) -> None:
    """With copies of an ended run's row, under other ids and keys. Running them takes too long."""
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        names = [name for _, name, *_ in connection.execute("PRAGMA table_info(cordis_runs)")]
        own = {
            "id": "printf('%014x', n) || hex(randomblob(9))",
            "key": "lower(hex(randomblob(16)))",
        }
        added = connection.execute(
            f"""INSERT INTO cordis_runs WITH RECURSIVE
            numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {_STORED})
            SELECT {", ".join(own.get(name, name) for name in names)}
            FROM numbers, (SELECT * FROM cordis_runs ORDER BY due_at DESC LIMIT 1)"""
        )
        assert added.rowcount == _STORED


def _ordinary_calls(on: rig.Rig, backend: Backend, rounds: int) -> None:
    fresh, used = Site(on, backend), Site(on, backend)
    used.run(_CALLERS)
    cases = {
        "no run was ever stored": (fresh, 0, 0),
        "runs are stored, and none is running": (used, 0, 0),
        f"{_STEADY_RUNS} runs a second": (used, 2, _STEADY_RUNS),
        f"{_CALLERS} callers start run after run": (used, _CALLERS, 0),
    }

    def measure(site: Site, callers: int, runs_per_s: float) -> tuple[float, ...]:
        direct = contenders.direct("direct", site.server, backend.workload)
        with _busy(site, callers, runs_per_s) as ended:
            began, flat_out = time.monotonic(), direct.run(32, _FLAT_OUT_S)
            rate = len(ended) / (time.monotonic() - began)
            steady = direct.run(32, 2, calls_per_s=_STEADY_CALLS)
        return (
            flat_out.calls_per_s,
            flat_out.cpu_us,
            flat_out.p99_ms,
            rate,
            steady.p50_ms,
            steady.p99_ms,
        )

    for site in (fresh, used):
        contenders.direct("direct", site.server, backend.workload).run(32, 1)
    samples = [[measure(*case) for case in cases.values()] for _ in range(rounds)]
    rows = []
    for name, own in zip(cases, zip(*samples, strict=True), strict=True):
        calls, *others = map(statistics.median, zip(*own, strict=True))
        rows.append([name, f"{calls:,.0f}", *(f"{figure:.1f}" for figure in others)])
    heads = ["", "calls/s", "CPU µs/call", "p99 ms", "runs/s"]
    heads += [f"at {_STEADY_CALLS:,} calls/s: p50 ms", "p99 ms"]
    print_table("Ordinary calls from 32 callers, on the core that the runs use", heads, rows)


@contextlib.contextmanager
def _busy(site: Site, callers: int, runs_per_s: float) -> Iterator[list[str]]:
    """Gives the runs that have ended so far. A rate of 0 is as fast as they go."""
    ended, stop = list[str](), threading.Event()

    def keep_running() -> None:
        due = time.monotonic()
        while not stop.wait(max(0, due - time.monotonic())):
            site.finish(run_id := site.start())
            ended.append(run_id)
            due += callers / runs_per_s if runs_per_s else 0

    with ThreadPoolExecutor(_CALLERS) as pool:
        running = [pool.submit(keep_running) for _ in range(callers)]
        try:
            yield ended
        finally:
            stop.set()
    for caller in running:
        caller.result()
    time.sleep(_SETTLE_S if callers else 0)


def _timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def _temporal() -> str:
    home = Path(os.environ.get("TOOLS", rig.ROOT / ".tools")) / "temporal"
    if found := shutil.which("temporal", path=f"{home / 'bin'}:{os.environ['PATH']}"):
        return found
    if not shutil.which("micromamba"):
        sys.exit("this suite needs Temporal's CLI on PATH, or micromamba to install it")
    print("Installing Temporal...", flush=True)
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", home, "-c", "conda-forge", _TEMPORAL], check=True
    )
    return str(home / "bin/temporal")


if __name__ == "__main__":
    main()
