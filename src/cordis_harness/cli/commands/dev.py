"""`cordis dev`."""

import asyncio
import logging
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from cordis_harness.cli.tester import launch
from cordis_protocol.findings import ConfigError
from cordis_runtime.http import url_of
from cordis_runtime.logs import start_logging
from cordis_runtime.ports import check_address, free_port
from cordis_runtime.serving import stop_on_signals
from cordis_runtime.tasks import spawn

log = logging.getLogger("cordis.dev")

CommandOption = Annotated[
    str | None, typer.Option(help="How to start the plugin. Default: its main.py, with Python.")
]
# Not data files: a plugin that writes one would restart itself for ever.
_SOURCES = (".py", ".yaml", ".yml", ".toml", ".js", ".mjs", ".cjs", ".ts", ".go", ".rs", ".rb")
_KEYS = ("CORDIS_JWT_SECRET", "CORDIS_JWT_SECRET_NEXT", "CORDIS_JWKS", "CORDIS_JWKS_URL")
_NO_KEY = (
    "the plugin has no key, so it checks no token and ctx.claims is empty, even behind a gateway; "
    "to get the caller's context, set CORDIS_JWT_SECRET to the output of `cordis secret NAME`"
)


def dev(
    directory: Annotated[Path, typer.Argument(help="The plugin's directory.")] = Path(),
    command: CommandOption = None,
    host: Annotated[str, typer.Option(envvar="CORDIS_HOST")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="CORDIS_PORT", min=0, max=65535)] = 8000,
) -> None:
    """Run a plugin, and start it again whenever its source or contract is saved."""
    launch.require_runnable(directory, words_of(command))
    check_address(host, port)
    port = port or free_port(host)
    start_logging("DEBUG")  # the plugin's own level decides what is shown
    log.info("the plugin is to listen on %s", url_of(host, port))
    if not any(map(os.environ.get, _KEYS)):
        log.warning(_NO_KEY)
    asyncio.run(_keep_running(directory, words_of(command), host, port))


def words_of(command: str | None) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(command or ""))
    except ValueError as error:
        raise ConfigError(f"--command: {str(error).lower()}") from None


async def _keep_running(path: Path, command: tuple[str, ...], host: str, port: int) -> None:
    import watchfiles

    stop = asyncio.Event()
    stop_on_signals(stop)
    root = (path.parent if path.is_file() else path).resolve()
    edits = watchfiles.awatch(
        root, watch_filter=lambda _, file: _is_source(root, Path(file)), stop_event=stop
    )

    async def next_edit() -> set[tuple[watchfiles.Change, str]]:
        return await anext(edits, set())

    while not stop.is_set():
        edited = spawn(next_edit(), expected=(Exception,))
        # Python's cache of a module goes by whole seconds, and would miss a quick second edit.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        child = await launch.start(path, command, environment, host, port)
        ended = spawn(child.process.wait())
        await asyncio.wait([edited, ended], return_when=asyncio.FIRST_COMPLETED)
        await child.stop()
        if not edited.done():
            log.warning("the plugin ended with status %d; waiting for an edit", await ended)
        if names := sorted({Path(file).name for _, file in await edited}):
            log.info("%s changed; starting the plugin again", ", ".join(names))


def _is_source(root: Path, file: Path) -> bool:
    parts = Path(os.path.relpath(file, root)).parts
    is_foreign = any(p.startswith(".") or p in ("node_modules", "site-packages") for p in parts)
    return file.suffix in _SOURCES and not is_foreign
