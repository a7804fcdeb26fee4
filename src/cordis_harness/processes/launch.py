"""Starts the process of a `path` plugin."""

import sys
from collections.abc import Mapping
from pathlib import Path

from cordis_harness.config.harness import PluginSource
from cordis_harness.processes.child import Child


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
    """Starts the plugin, and tells it where to listen. Raises OSError."""
    command, directory = launch_command(source)
    command = [word.replace("{port}", str(port)) for word in command]
    address = {"CORDIS_HOST": host, "CORDIS_PORT": str(port), "PYTHONUNBUFFERED": "1"}
    return await Child.start(name, command, directory, {**env, **address}, hidden=source.hidden)
