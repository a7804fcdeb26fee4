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

    print("\nA costly order waits until someone else approves it")
    await _wait_for_approval(stage)

    print("\nThe gateway is killed in the middle of a run, which goes on without ordering twice")
    await _outlive_the_gateway(stage)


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


async def _wait_for_approval(stage: Stage) -> None:
    call = {"method": "packing.order", "params": {"item": "a tent", "price": 250}}
    run = (await stage.post("/v1/plugins/call", call))["run"]
    _check("a tent, 250", run["status"], f"run {run['id']}", "waiting")
    _check("orders", str(_orders(stage)), "nothing has been sent", "0")
    key = (stage.directory / ".cordis" / "admin.key").read_text().strip()
    await stage.post(f"/v1/runs/{run['id']}/approve", {}, {"authorization": f"Bearer {key}"})
    _show("approved", await stage.get(f"/v1/runs/{run['id']}?wait_ms=30000"), "success")


async def _outlive_the_gateway(stage: Stage) -> None:
    body, detached = {"input": {"item": "a map", "price": 9}}, {"prefer": "respond-async"}
    run = (await stage.post("/api/v1/pipelines/shop/run", body, detached))["run"]
    _check("a map, 9", run["status"], f"run {run['id']}", "running")
    async with asyncio.timeout(_RESTART_S):
        while not (stage.directory / "packing" / "tracked").exists():
            await asyncio.sleep(0.01)
    await stage.stop(kill=True)
    killed = time.monotonic()
    print(f"  {'kill -9':<14}after the order, and before its delivery", flush=True)
    await stage.start()
    answer = await stage.get(f"/v1/runs/{run['id']}?wait_ms=30000")
    _show(f"{time.monotonic() - killed:.1f} s later", answer, "success")
    _check("orders", str(_orders(stage)), "one tent and one map", "2")


def _orders(stage: Stage) -> int:
    """As the plugin itself has counted them."""
    file = stage.directory / "packing" / "orders.txt"
    return len(file.read_text().splitlines()) if file.exists() else 0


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
    _check(label, ending, said, expected)


def _check(label: str, ending: str, said: str, expected: str) -> None:
    print(f"  {label:<14}{ending}: {said}", flush=True)
    if ending != expected:
        raise ConfigError(f"the demo expected {expected} here")
