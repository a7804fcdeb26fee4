"""`cordis demo`."""

import asyncio
import contextlib
import logging
import signal
from typing import Annotated

import typer

from cordis_harness.cli.demo.stage import running_gateway
from cordis_harness.cli.demo.tour import keep_calling, tour


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Stay up, with traffic for the dashboard.")
    ] = False,
) -> None:
    """Start a gateway and two plugins on free ports, show real calls, and stop."""
    logging.getLogger("cordis").setLevel(logging.CRITICAL)  # the faults are part of the show
    with contextlib.suppress(asyncio.CancelledError, KeyboardInterrupt):
        asyncio.run(_demo(keep=keep))


async def _demo(*, keep: bool) -> None:
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with running_gateway() as stage:
        print(f"A gateway with two plugins is up at {stage.url}")
        await tour(stage)
        if not keep:
            print(
                "\nNext: `cordis demo --keep` for the dashboard, or `cordis new NAME` for a plugin."
            )
            return
        print(f"\nDashboard  {stage.url}/ui\nMCP        {stage.url}/mcp")
        print(f"Admin key  {stage.directory / '.cordis' / 'admin.key'}")
        print(f"Try        cordis call --url {stage.url} weather.forecast city=Lima")
        print("Ctrl-C stops it.", flush=True)
        await keep_calling(stage)
