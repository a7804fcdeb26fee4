"""Stored runs: their CPU beside Temporal's, a full store, and what they cost ordinary calls."""

import contextlib
import functools
import json
import os
import re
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
from cordis_runtime.ports import free_port

_CALLERS = 8
_STORED = 100_000
_SETTLE_S = 1.5  # for the work that follows a run's end, such as deleting its checkpoints
_STEADY_CALLS = 2000  # a second
_WARM_UP_S, _FLAT_OUT_S = 0.5, 3
_TEMPORAL = "temporalio-cli=1.7.0"


class Site:
    """A gateway with a chain of ten writes."""

    def __init__(self, on: rig.Rig, backend: Backend) -> None:
        self.data_dir, self._workload = on.directory(), backend.workload
        plugin = backend.plugin(idempotent=False)
        self.server = on.gateway(
            [plugin, plugin | {"name": "plain"}],  # so that the nodes' calls are counted apart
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

    def nodes(self) -> float:
        """How many have ended. Few whole runs end in a short measurement."""
        text = rig.fetch(f"{self.server.url}/metrics", None, rig.AUTH)[1].decode()
        counts = re.findall(r'^cordis_plugin_calls_total.*plugin="forecast".* (\S+)$', text, re.M)
        return sum(map(float, counts))

    def run(self, count: int) -> None:
        with ThreadPoolExecutor(_CALLERS) as pool:
            list(pool.map(lambda _: self.finish(self.start()), range(count)))


def main(runs: int = 60, rounds: int = 3) -> None:
    with rig.Rig() as on:
        _beside_temporal(on, Backend(on), runs, rounds)
    with rig.Rig() as on:
        _with_a_full_store(on, Backend(on), 2 * runs)
    ordinary_calls(3 * rounds)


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


def ordinary_calls(pairs: int = 9) -> None:
    """Each case beside a gateway that never stored a run, in short pairs: the machine drifts."""
    with rig.Rig() as on:
        backend = Backend(on)
        fresh, other, used = sites = [Site(on, backend) for _ in range(3)]
        direct = {
            s: contenders.direct("direct", s.server, backend.workload, "plain") for s in sites
        }
        used.run(_CALLERS)
        for contender in direct.values():
            contender.run(32, 1)

        def row(site: Site, callers: int) -> list[str]:
            samples, nodes = [], 0.0
            for _ in range(pairs):
                with _busy(site, callers):
                    direct[site].run(32, _WARM_UP_S)  # runs notice the calls
                    nodes -= site.nodes()
                    own = direct[site].run(32, _FLAT_OUT_S)
                    nodes += site.nodes()
                    steady = direct[site].run(32, 1, calls_per_s=_STEADY_CALLS)
                usual = direct[fresh].run(32, _FLAT_OUT_S)
                ratios = own.calls_per_s / usual.calls_per_s, own.cpu_us / usual.cpu_us
                samples.append((*ratios, own.p99_ms, usual.p99_ms, steady.p50_ms, steady.p99_ms))
            speed, cpu, *waits = map(statistics.median, zip(*samples, strict=True))
            figures = (*waits, nodes / pairs / _FLAT_OUT_S)
            return [f"{speed:.2f}", f"{cpu:.2f}", *(f"{figure:.1f}" for figure in figures)]

        cases = {
            "no run was ever stored": (other, 0),
            "runs are stored, and none is running": (used, 0),
            f"{_CALLERS} callers start run after run": (used, _CALLERS),
        }
        heads = ["", "x calls/s", "x CPU/call", "p99 ms", "its pair's"]
        heads += [f"at {_STEADY_CALLS:,} calls/s: p50 ms", "p99 ms", "nodes/s"]
        rows = [[name, *row(*case)] for name, case in cases.items()]
    print_table("Ordinary calls from 32 callers, on the core that the runs use", heads, rows)


@contextlib.contextmanager
def _busy(site: Site, callers: int) -> Iterator[None]:
    stop = threading.Event()

    def keep_running() -> None:
        while not stop.is_set():
            site.finish(site.start())

    with ThreadPoolExecutor(_CALLERS) as pool:
        running = [pool.submit(keep_running) for _ in range(callers)]
        try:
            yield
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
