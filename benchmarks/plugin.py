"""An SDK plugin: the benchmark's tool, and methods for the chaos run."""

import asyncio
import os
import time
from typing import Annotated, Any, Literal, TypedDict

from msgspec import Meta

from cordis_sdk import CordisPlugin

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
