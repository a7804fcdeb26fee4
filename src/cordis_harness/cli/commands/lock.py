"""`cordis lock`."""

import asyncio
import logging
import os
import sys
from typing import Annotated

import typer

from cordis_harness.app.check import discovered, surveyed
from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption, print_lines
from cordis_harness.config.harness import Config
from cordis_harness.lock.definitions import definitions_of
from cordis_harness.lock.difference import difference
from cordis_harness.lock.file import Lock, lock_path, read_lock, write_lock
from cordis_protocol.contract import Contract


def lock(
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and exit 1 on a difference.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="On a terminal, do not ask.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show how the tools differ from cordis.lock, and accept them as they are now."""
    logging.disable(logging.WARNING)
    settings = Config(config)
    path = lock_path(settings)
    locked = read_lock(path)
    current, down = asyncio.run(_current(settings, locked or {}))
    lines = list(difference(locked or {}, current))
    for line in lines:
        print_lines(line)
    for name, reason in down.items():
        print_lines(
            f"error: {name} is down, so its entry stays as it was: {reason}", to_stderr=True
        )
    if locked is not None and not lines:
        print(f"{path} has no change")
    elif check:
        print(f"{path} does not accept the tools as they are; run `cordis lock`")
        raise typer.Exit(1)
    else:
        if sys.stdin.isatty() and not yes:
            typer.confirm("Accept these tools?", abort=True)
        write_lock(path, current)
        print(f"wrote {path}; tools accepted: {sum(len(one.tools) for one in current.values())}")
    if down:
        raise typer.Exit(1)


async def _current(config: Config, locked: Lock) -> tuple[Lock, dict[str, str | None]]:
    """With the reason for each plugin or service that could not be asked."""
    async with surveyed(config, os.environ, runs_all=True) as draft:
        pools = {name: pool for name, (_, pool) in draft.plugins.items()}
        current = {
            n: definitions_of(pool.contracts[0]) for n, pool in pools.items() if pool.contracts
        }
        down = {name: pool.status()[1] for name, pool in pools.items() if not pool.contracts}
    for name, found in await discovered(config, os.environ):
        if name in current:
            continue
        if isinstance(found, Contract):
            current[name] = definitions_of(found)
            down.pop(name, None)
        else:
            down[name] = str(found)
    # A service that does not answer could be any of the discovered plugins.
    unasked = locked.keys() if down.keys() - pools.keys() else locked.keys() & down.keys()
    return {name: locked[name] for name in unasked} | current, down
