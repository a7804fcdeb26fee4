"""A well-behaved caller beside rude callers and faulty plugins, all at once."""

import asyncio
import contextlib
import gc
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import psutil

from benchmarks import rig
from benchmarks.backend import Workload
from benchmarks.callers import Callers, Tally
from benchmarks.load import print_table, quantile
from cordis_runtime.ports import free_port
from cordis_runtime.transport import TRANSPORT_ERRORS
from tests.support.rude_clients import ask_without_reading, begin_call, is_open

SECONDS = 120
MEMORY_CAP_MB, MAX_P99_MS, CALLS_A_SECOND = 1500, 100, 100
TOOL = str(rig.ROOT / "benchmarks/plugin.py")
WORK = Workload.of()
_NICE = 10
_OPERATOR = {
    "type": "object",
    "required": ["args"],
    "properties": {"args": {"type": "array", "items": {"$ref": "#/$defs/term"}}},
}
COSTLY_CONTRACT = {
    "name": "check",
    "protocol": "jsonrpc",
    "input_schema": {
        "type": "object",
        "properties": {
            "term": {"$ref": "#/$defs/term"},
            "word": {"type": "string", "pattern": r"(?=.*\d)[a-z]"},
        },
        "$defs": {
            "term": {
                "anyOf": [{"type": "number"}, *({**_OPERATOR, "title": t} for t in "abcdefgh")]
            }
        },
    },
    "output_schema": {},
}


class Rude:
    """Each method is one kind of trouble, made once with a key of its name. It tells the ending."""

    def __init__(self, gateway: rig.Server) -> None:
        self._gateway, self._callers = gateway, Callers(gateway)

    async def silent_reader(self) -> str:
        body = {"plugin": "bulk", "method": "text", "params": {"size": 1_900_000}}
        port, key = self._gateway.port, _key("silent_reader")
        with await asyncio.to_thread(ask_without_reading, port, key, body, 1000) as connection:
            while is_open(connection):
                await asyncio.sleep(0.2)
        return "cut off"

    async def slow_sender(self) -> str:
        with contextlib.ExitStack() as stack:
            start = (self._gateway.port, _key("slow_sender"), b" " * 500_000, 60_000_000)
            uploads = [
                stack.enter_context(await asyncio.to_thread(begin_call, *start)) for _ in range(200)
            ]
            with contextlib.suppress(OSError):
                while is_open(uploads[0]):
                    await asyncio.sleep(1)
                    for upload in uploads:
                        upload.send(b" ")
        return "cut off"

    async def flooding_child(self) -> str:
        return await self._call("flooding_child", "flooding", "flood", {"ms": 1000})

    async def hung_plugin(self) -> str:
        return await self._call("hung_plugin", "hung", "hang", _ROWS)

    async def short_timeouts(self) -> str:
        return await self._call("short_timeouts", "tool", "wait", {"ms": 50}, timeout_ms=3)

    async def costly_union(self) -> str:
        term: Any = "2"
        for _ in range(6):
            term = {"args": [term]}
        return await self._call("costly_union", "costly", "check", {"term": term})

    async def costly_pattern(self) -> str:
        return await self._call("costly_pattern", "costly", "check", {"word": "a" * 80_000})

    async def _call(self, name: str, plugin: str, method: str, params: Any, **fields: Any) -> str:
        body = {"plugin": plugin, "method": method, "params": params, **fields}
        headers = {"authorization": f"Bearer {_key(name)}"}
        answer = await self._callers.send("POST", "/v1/plugins/call", body, headers)
        return answer["error"]["data"]["kind"] if "error" in answer else "success"


_ROWS = {"readings": Workload.of(200_000, nested=True).params["readings"]}
# How many callers make each kind of trouble, and the pause in seconds before each does so again.
TROUBLES = {
    "silent_reader": (1, 1),
    "slow_sender": (1, 1),
    "flooding_child": (1, 0.1),
    "hung_plugin": (300, 15),
    "short_timeouts": (4, 0.02),
    "costly_union": (2, 0.1),
    "costly_pattern": (2, 0.1),
}


def _key(name: str) -> str:
    return f"{name}-0123456789abcdef"


async def scene(seconds: float = SECONDS, only: str = "") -> bool:
    """Whether the well-behaved caller lost no call and stayed quick, within the cap on memory."""
    troubles = {name: pace for name, pace in TROUBLES.items() if only in name}
    with rig.Rig() as on:
        gateway = _start(on)
        gc.freeze()  # this process's own full collections would be timed as the gateway's
        rude, endings = Rude(gateway), {name: Counter[str]() for name in troubles}

        async def trouble(name: str, pause_s: float, delay_s: float) -> None:
            await asyncio.sleep(delay_s)
            while True:
                endings[name][await _ending(getattr(rude, name))] += 1
                await asyncio.sleep(pause_s)

        async with asyncio.TaskGroup() as group:
            making = [
                group.create_task(trouble(name, pause_s, pause_s * number / count))
                for name, (count, pause_s) in troubles.items()
                for number in range(count)
            ]
            tally = await _behave(gateway, seconds)
            for task in making:
                task.cancel()
        peak_mb = gateway.peak_memory_mb()
    waits = sorted(tally.waits_ms)
    rows = [[name.replace("_", " "), str(dict(seen))] for name, seen in endings.items()]
    print_table("Rude callers and faulty plugins", ["", "endings"], rows)
    figures = [f"{quantile(waits, share):.1f}" for share in (0.5, 0.99, 1)]
    heads = ["endings", "p50 ms", "p99 ms", "longest ms", "gateway's peak MB"]
    print_table("Beside them", heads, [[str(dict(tally.endings)), *figures, f"{peak_mb:.0f}"]])
    # These two end only when the gateway gives up on them, which a short run may not see.
    patient = {"slow_sender", "hung_plugin"} if seconds < SECONDS else set()
    all_took_part = all(seen for name, seen in endings.items() if name not in patient)
    is_quick = quantile(waits, 0.99) < MAX_P99_MS
    return all_took_part and not tally.failed and is_quick and peak_mb < MEMORY_CAP_MB


def _start(on: rig.Rig) -> rig.Server:
    # The good caller and its plugin share a core with the faulty ones, so those are made to yield.
    def tool(niceness: int = 0) -> str:
        port = free_port()
        env = {"CORDIS_PORT": str(port)}
        server = on.start([sys.executable, TOOL], port, rig.LOAD_CORE, env).wait_ready()
        _set_aside(server.process, niceness)
        return server.url

    url = tool()
    plugins = [
        {"name": "tool", "endpoint": url},
        {"name": "bulk", "endpoint": tool(_NICE)},
        {"name": "flooding", "path": TOOL},
        {"name": "hung", "endpoint": tool(_NICE), "max_concurrency": 8},
        {"name": "costly", "endpoint": url, "contract": "costly.json"},
    ]
    keys = [{"name": name, "key": _key(name)} for name in TROUBLES]
    auth = {"keys": [{"name": "bench", "key": rig.KEY, "admin": True}, *keys]}
    gateway = on.gateway(plugins, {"costly.json": json.dumps(COSTLY_CONTRACT)}, auth=auth)
    for child in gateway.process.children(recursive=True):  # its core is for the gateway alone
        _set_aside(child, _NICE)
    return gateway


def _set_aside(process: psutil.Process, niceness: int) -> None:
    with contextlib.suppress(psutil.Error, ProcessLookupError):
        for thread in process.threads():
            os.sched_setaffinity(thread.id, {rig.LOAD_CORE})
            os.setpriority(os.PRIO_PROCESS, thread.id, max(niceness, os.nice(0)))


async def _behave(gateway: rig.Server, seconds: float) -> Tally:
    """Calls at a fixed pace, each timed from when it was due. It kills a gateway past the cap."""
    callers, tally, began = Callers(gateway), Tally(), time.monotonic()

    async def call(due: float) -> None:
        ending = await _ending(
            lambda: callers.call("forecast", WORK.params, WORK.result, plugin="tool")
        )
        tally.endings[ending] += 1
        tally.waits_ms.append((time.monotonic() - due) * 1000)

    async with asyncio.TaskGroup() as group:
        for number in range(int(seconds * CALLS_A_SECOND)):
            due = began + number / CALLS_A_SECOND
            await asyncio.sleep(due - time.monotonic())
            group.create_task(call(due))
            if gateway.popen.poll() is not None or gateway.memory_mb() > MEMORY_CAP_MB:
                gateway.popen.kill()
                sys.exit(f"the gateway ended, or passed {MEMORY_CAP_MB} MB")
    return tally


async def _ending(work: Callable[[], Awaitable[str]]) -> str:
    try:
        return await work()
    except TRANSPORT_ERRORS:
        return "connection lost"
