"""Runs a `path` plugin's processes, and starts each again when it dies."""

import asyncio
import logging
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from cordis_harness.catalog.pool import Pool
from cordis_harness.config.harness import PluginSource
from cordis_harness.processes.child import FIRST_WAIT_S, Child, restart_wait
from cordis_runtime.serving import free_port

log = logging.getLogger("cordis.fleet")


def launch_command(source: PluginSource) -> tuple[list[str], Path]:
    """The command and its directory. A `.venv` beside the script is used if there is one."""
    path = source.config.path or source.directory
    script = path if path.is_file() else path / "main.py"
    own_python = script.parent / ".venv" / "bin" / "python"
    python = str(own_python) if own_python.exists() else sys.executable
    return list(source.config.command) or [python, str(script)], script.parent


async def start_plugin(
    name: str, source: PluginSource, env: Mapping[str, str], host: str, port: int
) -> Child:
    """Tells it where to listen. Raises OSError."""
    command, directory = launch_command(source)
    command = [word.replace("{port}", str(port)) for word in command]
    told = {"CORDIS_HOST": host, "CORDIS_PORT": str(port), "PYTHONUNBUFFERED": "1"}
    return await Child.start(name, command, directory, {**env, **told})


class LocalProcesses:
    """A pool's Supplier. `env` is the children's whole environment, less their address."""

    def __init__(self, pool: Pool, env: Mapping[str, str]) -> None:
        self._pool = pool
        self._env = env
        self._slots: list[asyncio.Task[None]] = []
        self._leaving: set[asyncio.Task[None]] = set()

    @property
    def count(self) -> int:
        return len(self._slots)

    def resize(self, count: int) -> None:
        """A process that is no longer wanted finishes its calls first."""
        while len(self._slots) < count:
            self._slots.append(asyncio.create_task(self._keep_running()))
        while len(self._slots) > count:
            slot = self._slots.pop()
            slot.cancel()
            self._leaving.add(slot)
            slot.add_done_callback(self._leaving.discard)

    async def close(self) -> None:
        self.resize(0)
        if self._leaving:
            await asyncio.wait(self._leaving)

    async def _keep_running(self) -> None:
        wait = FIRST_WAIT_S
        while True:
            started = time.monotonic()
            try:
                status = await self._run_once()
                problem = f"its process ended with status {status}"
                if status == 0:
                    problem += "; it must go on serving on the port in CORDIS_PORT"
            except OSError as error:
                program = launch_command(self._pool.source)[0][0]
                problem = f"its process could not be started: {error.strerror}"
                if " " in program and self._pool.source.config.command:
                    problem += "; `command` is a list, such as [node, server.js]"
            wait = restart_wait(wait, time.monotonic() - started)
            fields = {"plugin": self._pool.source.config.name}
            log.warning("%s; starting it again in %.1f s", problem, wait, extra={"fields": fields})
            self._pool.problem = problem
            self._pool.stop_joining()
            await asyncio.sleep(wait)

    async def _run_once(self) -> int:
        pool, port = self._pool, free_port()
        child = await start_plugin(
            pool.source.config.name, pool.source, self._env, "127.0.0.1", port
        )
        url = f"http://127.0.0.1:{port}"
        try:
            pool.add(url).pid = child.process.pid
            try:
                return await child.process.wait()
            finally:
                drained = pool.remove(url)
                if child.process.returncode is None:
                    await drained
        finally:
            await child.stop()
