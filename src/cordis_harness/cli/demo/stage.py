"""The demo's gateway: a real process, in a copy of the demo project."""

import asyncio
import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyqwest

from cordis_harness.processes.child import Child
from cordis_harness.processes.environment import inheritable
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError
from cordis_runtime.ports import free_port
from cordis_runtime.transport import TRANSPORT_ERRORS, new_transport

_START_S = 60


@dataclass
class Stage:
    port: int
    directory: Path
    client: pyqwest.Client
    _gateway: Child | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def start(self) -> None:
        command = [sys.executable, "-m", "cordis_harness", "serve"]
        env = inheritable(os.environ) | {"DEMO_PORT": str(self.port)}
        gateway = self._gateway = await Child.start("gateway", command, self.directory, env)
        for _ in range(_START_S * 20):
            with contextlib.suppress(*TRANSPORT_ERRORS):
                if (await self.get("/ready"))["status"] == "READY":
                    return
            if gateway.process.returncode is not None:
                break
            await asyncio.sleep(0.05)
        raise ConfigError("the demo's gateway did not start")

    async def stop(self, *, kill: bool = False) -> None:
        gateway, self._gateway = self._gateway, None
        if gateway:
            if kill:
                gateway.process.kill()
            await gateway.stop()

    async def get(self, path: str) -> Any:
        return json_codec.decode((await self.client.get(self.url + path)).content)

    async def post(self, path: str, body: Any, headers: dict[str, str] | None = None) -> Any:
        answer = await self.client.post(self.url + path, headers, json_codec.encode(body))
        return json_codec.decode(answer.content)

    async def forecast(self, **params: Any) -> Any:
        return await self.post("/v1/plugins/call", {"method": "weather.forecast", "params": params})

    async def trip(self, origin: str, destination: str) -> Any:
        cities = {"origin": origin, "destination": destination}
        return await self.post("/api/v1/pipelines/trip/run", {"input": cities})


@contextlib.asynccontextmanager
async def running_gateway() -> AsyncIterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="cordis-demo-") as name:
        shutil.copytree(Path(__file__).with_name("project"), name, dirs_exist_ok=True)
        stage = Stage(free_port(), Path(name), pyqwest.Client(new_transport()))
        try:
            await stage.start()
            yield stage
        finally:
            await stage.stop()
