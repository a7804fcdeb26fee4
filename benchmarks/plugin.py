"""An SDK plugin: the benchmark's tool, and methods for the chaos run."""

import asyncio
import json
import os
import random
import time
from typing import Annotated, Any, Literal, TypedDict

from msgspec import Meta

from cordis_sdk import Context, CordisPlugin

plugin = CordisPlugin("weather")
JOURNAL = os.open(os.environ.get("JOURNAL", os.devnull), os.O_WRONLY | os.O_APPEND | os.O_CREAT)


class Forecast(TypedDict):
    temperature: float
    condition: str


@plugin.method(idempotent=True)
async def forecast(
    city: Annotated[str, Meta(max_length=50)], unit: Literal["celsius", "fahrenheit"] = "celsius"
) -> Forecast:
    return {"temperature": 9.5, "condition": "cloudy"}


class Reading(TypedDict):
    hour: int
    degrees: float
    sky: str


class Bulk(TypedDict):
    image: bytes | None
    readings: list[Reading] | None
    vector: list[float] | None


@plugin.method(idempotent=True)
async def echo(bulk: Bulk) -> Bulk:
    return bulk


@plugin.method
async def write(serial: int) -> int:
    """Not idempotent: every run leaves a line in the journal."""
    os.write(JOURNAL, b"%d\n" % serial)
    await asyncio.sleep(0.002)
    return serial


@plugin.method(idempotent=True)
async def read_node(serial: int, node: str, given: list[str], ctx: Context) -> str:
    """Leaves a line in the journal each time that it runs, and never gives the same result."""
    result = os.urandom(6).hex()
    line = json.dumps([serial, node, given, result, ctx.idempotency_key])
    os.write(JOURNAL, f"{line}\n".encode())
    await asyncio.sleep(random.uniform(0.002, 0.03))
    return result


@plugin.method
async def write_node(serial: int, node: str, given: list[str], ctx: Context) -> str:
    return await read_node(serial, node, given, ctx)


@plugin.method
async def wait(ms: int) -> int:
    await asyncio.sleep(ms / 1000)
    return ms


@plugin.method(idempotent=True)
async def text(size: int) -> str:
    return "a" * size


@plugin.method
async def hang(readings: list[Any]) -> None:
    await asyncio.Event().wait()


@plugin.method
def flood(ms: int) -> int:
    """Writes to stdout and stderr as fast as they are read."""
    until = time.monotonic() + ms / 1000
    while time.monotonic() < until:
        for stream in (1, 2):
            os.write(stream, b"a line of noise\n" * 256)
    return ms


if __name__ == "__main__":
    plugin.run()
