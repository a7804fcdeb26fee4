"""Starts a plugin as the gateway would, and says why when it does not come up."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from cordis_harness.cli.tester.checks import Failed
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.processes.child import Child
from cordis_harness.processes.launch import launch_command, start_plugin
from cordis_protocol.findings import ConfigError

_START_S = 60
_ELSEWHERE_S = 3  # it may open another port on its way to the right one
_HOW_TO_LISTEN = "it must listen on the host in CORDIS_HOST and the port in CORDIS_PORT"


def require_runnable(path: Path, command: Sequence[str]) -> None:
    if not path.exists():
        raise ConfigError(f"there is no {path}")
    if not (command or path.is_file() or (path / "main.py").is_file()):
        raise ConfigError(
            f"there is no main.py in {path.absolute()}; name the plugin's directory, "
            "or say how to start it, as in --command 'node main.js'"
        )


async def start(
    path: Path, command: Sequence[str], environment: Mapping[str, str], host: str, port: int
) -> Child:
    config = PluginConfig(name="plugin", path=path.absolute(), command=tuple(command))
    source = PluginSource(config, path)
    words, directory = launch_command(source)
    try:
        return await start_plugin(directory.name, source, environment, host, port)
    except OSError as error:
        raise ConfigError(f"{words[0]} could not be started: {error.strerror}") from None


async def until_listening(child: Child, port: int) -> None:
    give_up = time.monotonic() + _START_S
    while True:
        if (status := child.process.returncode) is not None:
            hint = "" if status else f" and never listened; {_HOW_TO_LISTEN}"
            raise Failed(f"It ended with status {status}{hint}")
        with contextlib.suppress(OSError):
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.close()
            return
        if elsewhere := _ports_of(child.process.pid) - {port}:
            give_up = min(give_up, time.monotonic() + _ELSEWHERE_S)
        if time.monotonic() > give_up:
            seen = f"It listens on port {min(elsewhere)}" if elsewhere else "It does not listen"
            raise Failed(f"{seen}; {_HOW_TO_LISTEN}")
        await asyncio.sleep(0.05)


def _ports_of(pid: int) -> set[int]:
    try:
        process = psutil.Process(pid)
        return {
            connection.laddr.port
            for member in (process, *process.children(recursive=True))
            for connection in member.net_connections("tcp")
            if connection.status == psutil.CONN_LISTEN
        }
    except psutil.Error:
        return set()


class Output(logging.Handler):
    """Keeps the last of what a started plugin prints, less the SDK's line for each call."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[str] = deque(maxlen=200)

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "fields", {})
        if "duration_ms" not in fields:
            self.lines += [record.getMessage(), *str(fields.get("traceback", "")).splitlines()]
