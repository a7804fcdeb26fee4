"""Stored runs meet `kill -9`. What ran, and how often, is taken from the plugin's own journal."""

import asyncio
import contextlib
import json
import random
import secrets
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from benchmarks import rig
from benchmarks.callers import Callers
from benchmarks.load import print_table
from cordis_runtime.ports import free_port
from cordis_runtime.transport import TRANSPORT_ERRORS

RUNS, KILLS = 1000, 20
MAX_MOVE_S = 30
_MAX_WAIT_S = 240
# Each node, and those that it waits for. Writes begin with `w`; two pairs of them run side by side.
NEEDS = {
    "r1": [], "w2": ["r1"], "w3": ["r1"], "r4": ["r1"], "r5": ["w2", "w3", "r4"],
    "r6": ["r5"], "w7": ["r6"], "w8": ["r6"], "r9": ["w7", "w8"], "r10": ["r9"],
}  # fmt: skip
_PIPELINE = {
    "nodes": [
        {
            "id": name,
            "capability": "write_node" if name.startswith("w") else "read_node",
            "input_mapping": {
                "serial": "$.serial",
                "node": name,
                "given": [f"$.{need}.output" for need in needs],
            },
        }
        for name, needs in NEEDS.items()
    ]
}


class Gateway:
    """One that can be killed, and started again on the same port and files."""

    def __init__(self, on: rig.Rig, config: dict[str, Any], master_key: str) -> None:
        self._on, self._port, directory = on, free_port(), on.directory()
        (directory / "ten.yaml").write_text(json.dumps(_PIPELINE))
        config = config | {"server": {"port": self._port}, "pipelines": ["ten.yaml"]}
        (directory / "harness.yaml").write_text(json.dumps(config))
        self._command = [*rig.CORDIS, "serve", "--config", directory / "harness.yaml"]
        self._env = {"CORDIS_MASTER_KEY": master_key}
        self.start()
        self.callers = Callers(self._server)

    def start(self) -> None:
        self._server = self._on.start(self._command, self._port, env=self._env).wait_ready("/ready")

    def kill(self) -> None:
        self._server.popen.kill()
        self._server.popen.wait()


class Trial:
    def __init__(self, on: rig.Rig, database: str | None) -> None:
        self.journal, port = on.directory() / "journal", free_port()
        env = {"CORDIS_PORT": str(port), "JOURNAL": str(self.journal)}
        command = [sys.executable, rig.ROOT / "benchmarks/plugin.py"]
        plugin = on.start(command, port, rig.LOAD_CORE, env).wait_ready()
        config = {
            "auth": {"keys": [{"name": "bench", "key": rig.KEY}]},
            "plugins": [{"name": "nodes", "endpoint": plugin.url}],
            **({"database": database} if database else {}),
        }
        master_key = f"cordis-master-1:{secrets.token_hex(32)}"
        self.gateways = [Gateway(on, config, master_key) for _ in range(2 if database else 1)]
        self.ids: dict[int, str] = {}  # by serial
        self.moved_s: float | None = None

    async def run(self, runs: int, kills: int) -> dict[int, Any]:
        """Each run's last answer. Of two gateways, the second stays dead after the last kill."""
        is_shared, survivor = len(self.gateways) > 1, self.gateways[0]
        async with asyncio.timeout(_MAX_WAIT_S + 30 * kills), asyncio.TaskGroup() as group:
            for number in range(kills):
                is_last, serials = number == kills - 1, range(number, runs, kills)
                victim = survivor if number % 7 == 3 and not is_last else self.gateways[-1]
                goal = len(self._lines()) + len(serials) * len(NEEDS) * random.uniform(0.1, 0.6)
                for serial in serials:
                    first = victim if is_last else random.choice(self.gateways)
                    group.create_task(self._submit(serial, first))
                give_up = time.monotonic() + 15  # those that wait for a takeover make no calls
                while len(self._lines()) < goal and time.monotonic() < give_up:
                    await asyncio.sleep(0.01)
                victim.kill()
                if is_last and is_shared:
                    self.moved_s = await self._until_moved(survivor)
                else:
                    await asyncio.to_thread(victim.start)
        give_up = time.monotonic() + _MAX_WAIT_S
        while await self._running(survivor) and time.monotonic() < give_up:
            await asyncio.sleep(0.5)
        send = survivor.callers.send
        return {serial: await send("GET", f"/v1/runs/{id}") for serial, id in self.ids.items()}

    async def _submit(self, serial: int, gateway: Gateway) -> None:
        """Its key makes it safe to send again, to any gateway, until one has accepted it."""
        headers = {"prefer": "respond-async", "idempotency-key": str(serial)}
        body = {"target": "ten", "params": {"serial": serial}}
        await asyncio.sleep(random.uniform(0, 0.5))
        while serial not in self.ids:
            with contextlib.suppress(*TRANSPORT_ERRORS):
                answer = await gateway.callers.send("POST", "/v1/plugins/call", body, headers)
                if "run" in answer:
                    self.ids[serial] = answer["run"]["id"]
            gateway = random.choice(self.gateways)
            await asyncio.sleep(0.2)

    async def _until_moved(self, survivor: Gateway) -> float:
        """Until every run that was unfinished has made another call, or has ended."""
        killed = time.monotonic()
        await asyncio.sleep(1)  # for the dead gateway's last calls to arrive
        known, left = len(self._lines()), await self._running(survivor)
        while left and time.monotonic() - killed < 2 * MAX_MOVE_S:
            await asyncio.sleep(0.25)
            left &= await self._running(survivor)
            left -= {self.ids.get(json.loads(line)[0]) for line in self._lines()[known:]}
        return time.monotonic() - killed

    async def _running(self, gateway: Gateway) -> set[str]:
        found, query = set(), ""
        while True:
            page = await gateway.callers.send("GET", f"/v1/runs?status=running&limit=500{query}")
            found |= {run["id"] for run in page["runs"]}
            if "next" not in page:
                return found
            query = f"&before={page['next']}"

    def _lines(self) -> list[bytes]:
        return self.journal.read_bytes().split(b"\n")[:-1]


def judge(journal: Path, answers: dict[int, Any]) -> Counter[str]:
    """A node has certainly finished once another has been given its result."""
    counts: Counter[str] = Counter()
    begun: defaultdict[int, dict[str, tuple[str, str]]] = defaultdict(dict)
    for serial, name, given, result, key in map(json.loads, journal.read_text().splitlines()):
        nodes = begun[serial]
        if name in nodes:
            is_finished = any(name in NEEDS[other] for other in nodes)
            counts["finished nodes run again"] += is_finished
            counts["writes run twice"] += name.startswith("w")
            counts["reads in flight sent again"] += name.startswith("r") and not is_finished
            counts["wrong"] += key != nodes[name][1]
        counts["wrong"] += not key or given != [nodes.get(n, (None,))[0] for n in NEEDS[name]]
        nodes[name] = result, key
    for serial, answer in answers.items():
        status = answer.get("run", {}).get("status")
        if status == "succeeded":
            reported = {name: node["output"] for name, node in answer["nodes"].items()}
            is_right = reported == {name: result for name, (result, _) in begun[serial].items()}
            counts["succeeded" if is_right else "wrong"] += 1
        elif status == "failed":
            error = answer["error"]
            is_right = error["data"].get("maybe_executed") and "in flight" in error["message"]
            counts["ended at a write in flight" if is_right else "wrong"] += 1
            if not is_right:
                print(f"run {serial} failed for another reason: {error}", file=sys.stderr)
        else:
            counts["never ended"] += 1
    return counts


async def scene(runs: int = RUNS, kills: int = KILLS) -> bool:
    from tests.support.postgres import Postgres  # it needs the test tools

    faults = ("never ended", "finished nodes run again", "writes run twice", "wrong")
    shown = ("succeeded", "ended at a write in flight", "reads in flight sent again", *faults)
    columns, held = [], True
    for is_shared in (False, True):
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(contextlib.closing(Postgres())) if is_shared else None
            trial = Trial(stack.enter_context(rig.Rig()), server and server.new_database())
            counts = judge(trial.journal, await trial.run(runs, kills))
        has_hit = counts["ended at a write in flight"] + counts["reads in flight sent again"]
        held &= len(trial.ids) == runs and bool(has_hit) and not any(counts[f] for f in faults)
        held &= (trial.moved_s or 0) <= MAX_MOVE_S
        moved = "" if trial.moved_s is None else f"{trial.moved_s:.1f}"
        columns.append([f"{len(trial.ids):,}", *(f"{counts[name]:,}" for name in shown), moved])
    names = ("accepted", *shown, "s until a dead gateway's runs had moved")
    print_table(
        f"{runs:,} runs of ten nodes, four of them writes, and {kills} kills",
        ["", "SQLite", "PostgreSQL, two gateways"],
        list(zip(names, *columns, strict=True)),
    )
    return held
