"""The calls that the demo shows. Each line is made from a real answer, and is checked."""

import asyncio
import os
import random
import signal
import time
from typing import Any

from cordis_harness.cli.demo.stage import Stage
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError

_RESTART_S = 30
_CITIES = ["Hangzhou", "Oslo", "Lisbon", "Nairobi", "Lima", "Osaka"] * 3 + ["Atlantis", "Limbo"]


async def tour(stage: Stage) -> None:
    print("\nA call, checked against its contract on the way in and on the way out")
    _show("Hangzhou", await stage.forecast(city="Hangzhou"), "success")

    print("\nBad input never reaches the plugin, and bad output never reaches the caller")
    _show("unit=kelvin", await stage.forecast(city="Oslo", unit="kelvin"), "invalid_params")
    _show("Limbo", await stage.forecast(city="Limbo"), "contract_violation")

    print("\nOne city fails until its own breaker opens; the others still answer")
    for expected in ["plugin_error"] * 3 + ["circuit_open"]:
        _show("Atlantis", await stage.forecast(city="Atlantis"), expected)
    _show("Oslo", await stage.forecast(city="Oslo"), "success")

    print("\nA pipeline: two forecasts side by side, then a second plugin")
    run = await stage.trip("Hangzhou", "Oslo")
    _show("trip", run, "success")
    for name, node in run["nodes"].items():
        print(f"  {'':<14}{name}: {node['status']} in {node['duration_ms']:.1f} ms")

    print("\nA model's tool call")
    tools = [tool["function"]["name"] for tool in (await stage.get("/v1/tools"))["tools"]]
    forecast = next(name for name in tools if "forecast" in name)
    function = {"name": forecast, "arguments": '{"city": "Lisbon"}'}
    calls = [{"id": "call_1", "type": "function", "function": function}]
    messages = (await stage.post("/v1/tools/execute", {"tool_calls": calls}))["messages"]
    print(f"  {'tools':<14}{', '.join(tools)}\n  {'Lisbon':<14}{messages[0]['content']}")

    print("\nThe plugin is killed: answers keep coming, marked, until it has been restarted")
    await _kill_and_recover(stage)


async def keep_calling(stage: Stage) -> None:
    """Gentle traffic with some faults, so that the dashboard has something to show."""
    while True:
        city, luck = random.choice(_CITIES), random.random()
        if luck < 0.3:
            await stage.trip(random.choice(_CITIES), city)
        else:
            await stage.forecast(city=city, unit="kelvin" if luck > 0.97 else "celsius")
        await asyncio.sleep(0.15)


async def _kill_and_recover(stage: Stage) -> None:
    weather = next(
        p for p in await stage.get("/api/v1/capabilities") if p["id"] == "weather-forecast"
    )
    os.kill(weather["replicas"][0]["pid"], signal.SIGKILL)
    killed = time.monotonic()
    answer = await stage.forecast(city="Hangzhou")
    _show("Hangzhou", answer, "fallback")
    while _ending(answer) == "fallback" and time.monotonic() - killed < _RESTART_S:
        await asyncio.sleep(0.05)
        answer = await stage.forecast(city="Hangzhou")
    _show(f"{time.monotonic() - killed:.1f} s later", answer, "success")


def _ending(answer: Any) -> str:
    return str(answer["error"]["data"]["kind"] if "error" in answer else answer["meta"]["status"])


def _show(label: str, answer: Any, expected: str) -> None:
    ending = _ending(answer)
    if error := answer.get("error"):
        said = error["data"].get("suggestion") or error["message"]
    else:
        said = json_codec.encode(answer["result"]).decode()
    if fallback := answer["meta"].get("fallback"):
        said += f" (from the {fallback['strategy']})"
    print(f"  {label:<14}{ending}: {said}", flush=True)
    if ending != expected:
        raise ConfigError(f"the demo expected {expected} here")
