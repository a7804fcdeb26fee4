"""Sends each value back, and says what Python made of it."""

import dataclasses
from datetime import datetime, time
from typing import Annotated

import kinds
import msgspec
import pydantic

from cordis_sdk import CordisPlugin

plugin = CordisPlugin("types")


def seen(value):
    if isinstance(value, msgspec.Struct):
        return seen(msgspec.structs.asdict(value))
    if dataclasses.is_dataclass(value) or isinstance(value, pydantic.BaseModel):
        return seen(vars(value))
    if isinstance(value, dict):
        return {key: seen(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [seen(item) for item in value]
    if isinstance(value, datetime | time):
        return f"{type(value).__name__} {value.isoformat()}"
    return f"{'float' if isinstance(value, float) else type(value).__name__} {value}"


def add(name, kind, other):
    @plugin.method(f"{name}.same")
    async def same(x: kind, y: other = 0) -> kind:
        return x

    @plugin.method(f"{name}.seen")
    async def see(x: kind, y: other = 0):
        return seen(x)


for name, kind in kinds.WITHOUT_PYDANTIC.items():
    add(f"msgspec.{name}", kind, int)
for name, kind in kinds.WITH_PYDANTIC.items():
    add(f"pydantic.{name}", kind, Annotated[int, pydantic.Field(ge=0)])

if __name__ == "__main__":
    plugin.run()
