"""Load from Python, for runs in which each call differs and failures are counted, not fatal."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import pyqwest

from benchmarks import rig
from cordis_protocol import json_codec
from cordis_runtime.transport import TRANSPORT_ERRORS, new_transport

MAX_RUN_S = 600


@dataclass
class Tally:
    endings: Counter[str] = field(default_factory=Counter)
    waits_ms: list[float] = field(default_factory=list)

    @property
    def failed(self) -> int:
        return self.endings.total() - self.endings["success"]


class Callers:
    def __init__(self, gateway: rig.Server) -> None:
        self._url = gateway.url
        self._client = pyqwest.Client(new_transport("1.1"))

    async def send(
        self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> Any:
        content = None if body is None else json_codec.encode(body)
        answer = await self._client.execute(
            method, self._url + path, rig.AUTH | (headers or {}), content
        )
        return json_codec.decode(answer.content)

    async def call(self, method: str, params: dict[str, Any], expected: Any, **fields: Any) -> str:
        """How it ended: `success`, `fallback`, `wrong`, or the kind of error."""
        answer = await self.send(
            "POST", "/v1/plugins/call", {"method": method, "params": params, **fields}
        )
        if "error" in answer:
            return answer["error"]["data"]["kind"]
        status = answer["meta"]["status"]
        return status if status == "fallback" or answer["result"] == expected else "wrong"

    async def drive(
        self,
        one_call: Callable[[int], Awaitable[str]],
        until: Callable[[int], bool],
        callers: int = 32,
    ) -> Tally:
        tally, serials = Tally(), itertools.count()
        give_up = time.monotonic() + MAX_RUN_S

        async def caller() -> None:
            while not until(serial := next(serials)) and (started := time.monotonic()) < give_up:
                try:
                    ending = await one_call(serial)
                except TRANSPORT_ERRORS:
                    ending = "connection lost"
                tally.endings[ending] += 1
                tally.waits_ms.append((time.monotonic() - started) * 1000)

        await asyncio.gather(*(caller() for _ in range(callers)))
        return tally

    async def pids(self, plugin: str) -> list[int]:
        """Of the ready processes that the gateway runs for it."""
        [entry] = [p for p in await self.send("GET", "/api/v1/capabilities") if p["id"] == plugin]
        return [replica["pid"] for replica in entry["replicas"] if replica["status"] == "READY"]

    async def until_ready(self, plugin: str, replicas: int) -> None:
        async with asyncio.timeout(60):
            while len(await self.pids(plugin)) < replicas:
                await asyncio.sleep(0.05)
