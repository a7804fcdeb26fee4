"""Tool search beside FastMCP's: how often it finds the right tool, how fast, and at what cost.

`python -m benchmarks.search PART...` runs some of `quality`, `speed`, `change` and `github`.
"""

import itertools
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import rig, search_sets
from benchmarks.backend import Backend
from benchmarks.load import print_table
from benchmarks.replay.run import WELL_KNOWN
from cordis_harness.catalog.tool_names import tool_names
from cordis_harness.toolset.search.finder import MAX_QUERY_CHARS
from cordis_runtime.ports import free_port

MODEL = "Xenova/all-MiniLM-L6-v2"
MANY, LARGE, SMALL = 10_000, 1000, 100  # tools: in all, of one plugin, and of each other
COLLECTED_AFTER_S = 33  # from a gateway's launch until its first full collection is surely over
_FLOW = {
    "pipeline_id": "flow",
    "nodes": [{"id": "a", "capability": "forecast", "input_mapping": {"city": "$.city"}}],
}
_HEADERS = rig.AUTH | {"accept": "application/json, text/event-stream"}
Tools = list[dict[str, Any]]


def main(parts: Iterable[str] = ()) -> None:
    known = {"quality": quality, "speed": speed, "change": change, "github": github}
    for part in parts or known:
        known[part]()


def quality() -> None:
    rows = []
    for name in search_sets.SETS:
        if not (data := search_sets.load(name)):
            continue
        own = [tool["name"] for tool in data.tools]
        listed = dict(zip(own, tool_names([("t", one) for one in own]), strict=True))
        with rig.Rig() as on:
            wanted = [(query, listed[tool]) for query, tool in data.requests]
            theirs = _hits(_fastmcp(on, data.tools), data.requests)
            ours = [_hits(_cordis(on, {"t": data.tools}, m), wanted) for m in (None, MODEL)]
        misses = ", ".join(f"{(1 - hits) * len(data.requests):.0f}" for hits in (theirs, *ours))
        ratios = [f"{(1 - hits) / (1 - theirs):.2f}" if theirs < 1 else "" for hits in ours]
        sizes = [f"{len(data.tools):,}", f"{len(data.requests):,}"]
        rows.append([name, *sizes, *(f"{hits:.1%}" for hits in (theirs, *ours)), misses, *ratios])
    heads = [
        "",
        "tools",
        "requests",
        "FastMCP",
        "words",
        "model",
        "misses",
        "ratio, words",
        "model",
    ]
    print_table("The right tool is among the first five; our misses over FastMCP's", heads, rows)


def speed(models: Iterable[str | None] = (None, MODEL)) -> None:
    if not (data := _many()):
        return
    plugins, queries = data
    with rig.Rig() as on:
        tools = [t | {"name": f"{p}_{t['name']}"} for p, own in plugins.items() for t in own]
        field = {"FastMCP": _fastmcp(on, tools)}
        field |= {"model" if m else "words": _cordis(on, plugins, m) for m in models}
        measured = {name: _timed(server, queries) for name, server in field.items()}
        rows = [
            [
                name, f"{ms:.1f}", f"{cpu_ms:.1f}", f"{measured['FastMCP'][0] / ms:.0f}",
                f"{field[name].start_s:.1f}", f"{field[name].memory_mb():.0f}",
            ]
            for name, (ms, cpu_ms) in measured.items()
        ]  # fmt: skip
    heads = ["", "median ms", "CPU ms", "times as fast", "indexing s", "MB"]
    print_table(f"search_tools over HTTP, among {MANY:,} tools", heads, rows)


def change(models: Iterable[str | None] = (None, MODEL)) -> None:
    """Plugins describe every tool anew, the gateway reloads, and all is listed and searched."""
    if not (data := _many()):
        return
    rows = []
    as_one = {"whole": [tool for own in data[0].values() for tool in own]}
    for model in models:
        by = "model" if model else "words"
        with rig.Rig() as on:
            gateway = _cordis(on, data[0], model)
            rows.append([f"{by}: first listing", *_during(gateway, _list_and_search, gateway)])
            changes = {f"a plugin of {SMALL}": ["p0"], f"a plugin of {LARGE:,}": ["large"]}
            if not model:  # embedding them all again would take minutes
                changes[f"all {len(data[0])} plugins"] = list(data[0])
            for what, names in changes.items():
                waits = _during(gateway, _edit, gateway, [on.root / name for name in names])
                rows.append([f"{by}: {what}", *waits])
            if not model:
                left_s = max(gateway.launched + COLLECTED_AFTER_S - time.monotonic(), 1)
                rows.append([f"{by}: garbage collection", *_during(gateway, time.sleep, left_s)])
    with rig.Rig() as on:
        gateway = _cordis(on, as_one, None)
        _list_and_search(gateway)
        waits = _during(gateway, _edit, gateway, [on.root / "whole"])
        rows.append([f"words: a plugin of {MANY:,}", *waits])
        rows.append(["words: a lock file appears", *_during(gateway, _lock, gateway)])
        waits = _during(gateway, _edit, gateway, [on.root / "whole"], False)
        rows.append([f"words: a locked plugin of {MANY:,}", *waits])
    heads = ["", "took s", "calls", "median ms", "longest ms"]
    print_table(f"Calls while plugins change, among {MANY:,} tools", heads, rows)


def github() -> None:
    with rig.Rig() as on:
        entry = Backend(on).plugin("openapi") | {"name": "github"}
        gateway = on.gateway([entry | {"spec": str(WELL_KNOWN["github"])}])
        sizes = {
            "every tool": len(rig.fetch(f"{gateway.url}/v1/tools", None, rig.AUTH)[1]),
            "mode=search": len(json.dumps(_mcp(gateway, "tools/list", {}), separators=",:")),
            "one search": len(_answer(gateway, "create an issue")),
        }
        rows = [[name, f"{size:,}", f"{size // 4:,}"] for name, size in sizes.items()]
        print_table("GitHub in a model's context", ["", "bytes", "tokens, at 4 bytes"], rows)
        print("\ncreate an issue:", ", ".join(_found(gateway, "create an issue")))


def _many() -> tuple[dict[str, Tools], list[str]] | None:
    """The tools of every set at hand, repeated as needed, and an even sample of their requests."""
    sets = list(filter(None, map(search_sets.load, search_sets.SETS)))
    if not sets:
        return None
    distinct = {tool["name"]: tool for data in sets for tool in data.tools}.values()
    tools = (_numbered(tool, turn) for turn in itertools.count() for tool in distinct)
    sizes = {"large": LARGE} | {f"p{n}": SMALL for n in range((MANY - LARGE) // SMALL)}
    plugins = {name: list(itertools.islice(tools, size)) for name, size in sizes.items()}
    queries = [query for data in sets for query, _ in data.requests]
    return plugins, queries[:: len(queries) // 40]


def _numbered(tool: dict[str, Any], turn: int) -> dict[str, Any]:
    """A copy that shares neither its name nor its input schema with that of another turn."""
    schema = tool["input_schema"] | {"title": f"{tool['name']} {turn}"}
    return tool | {"name": tool["name"] + f"_again_{turn}" * bool(turn), "input_schema": schema}


def _cordis(on: rig.Rig, plugins: dict[str, Tools], model: str | None) -> rig.Server:
    """Once it has indexed them all. `start_s` is how long that took."""
    port, entries = free_port(), [Backend(on).plugin()]
    healthy = """location ~ /health$ { return 200 '{"status": "UP"}'; }"""
    on.nginx(
        f"server {{ listen 127.0.0.1:{port}; root {on.root}; {healthy} }}", port, rig.LOAD_CORE
    )
    for name, tools in plugins.items():
        (on.root / name).mkdir(exist_ok=True)
        (on.root / name / "describe").write_text(json.dumps({"name": name, "methods": tools}))
        entries.append({"name": name, "endpoint": f"http://127.0.0.1:{port}/{name}"})
    gateway = on.gateway(
        entries, {"flow.json": json.dumps(_FLOW)}, search={"model": model}, pipelines=["flow.json"]
    )
    count = sum(map(len, plugins.values())) + 1

    def serves_all() -> bool:
        listed = json.loads(rig.fetch(f"{gateway.url}/api/v1/capabilities", None, rig.AUTH)[1])
        return sum(len(plugin["methods"]) for plugin in listed) == count

    rig.wait_until(serves_all)
    started = time.monotonic()
    _found(gateway, "warm up")
    if model:
        rig.wait_until(lambda: '"search ' in gateway.log.read_text(), timeout_s=900)
        assert "search by meaning is ready" in gateway.log.read_text(), gateway.log.read_text()
    gateway.start_s = time.monotonic() - started
    return gateway


def _fastmcp(on: rig.Rig, tools: Tools) -> rig.Server:
    file = on.directory() / "tools.json"
    file.write_text(json.dumps(tools))
    server = on.peer("fastmcp_search", file)
    started = time.monotonic()
    _found(server, "warm up")
    server.start_s = time.monotonic() - started
    return server


def _mcp(server: rig.Server, method: str, params: Any, query: str = "?mode=search") -> Any:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    text = rig.fetch(f"{server.url}/mcp{query}", body, _HEADERS)[1]
    # A long wait turns the answer into events.
    result = json.loads(text if text.startswith(b"{") else text.rpartition(b"\ndata:")[2])["result"]
    assert not result.get("isError"), result
    return result


def _answer(server: rig.Server, query: str) -> str:
    asked = {"name": "search_tools", "arguments": {"query": query[:MAX_QUERY_CHARS]}}
    blocks = _mcp(server, "tools/call", asked)["content"]
    return blocks[0]["text"] if blocks else "[]"


def _found(server: rig.Server, query: str) -> list[str]:
    found = json.loads(_answer(server, query))
    return [tool["name"] for tool in (found["tools"] if type(found) is dict else found)]


def _hits(server: rig.Server, requests: list[tuple[str, str]]) -> float:
    return statistics.mean(tool in _found(server, query)[:5] for query, tool in requests)


def _timed(server: rig.Server, queries: list[str]) -> tuple[float, float]:
    times, before = [], server.cpu_s()
    for query in queries:
        started = time.monotonic()
        _answer(server, query)
        times.append(time.monotonic() - started)
    return statistics.median(times) * 1000, (server.cpu_s() - before) / len(queries) * 1000


def _during(gateway: rig.Server, action: Any, *arguments: Any) -> list[str]:
    """How long the action took, and the calls made meanwhile: by MCP, directly and in a pipeline.

    The action has a process of its own, so that it cannot hold up the caller.
    """
    params = {"city": "A"}
    by_mcp = {"name": "call_tool", "arguments": {"name": "forecast", "arguments": params}}

    def direct(target: str) -> None:
        body = json.dumps({"target": target, "params": params}).encode()
        status, answer = rig.fetch(f"{gateway.url}/v1/plugins/call", body, rig.AUTH)
        assert status == 200, answer

    ways = [partial(_mcp, gateway, "tools/call", by_mcp)]
    ways += [partial(direct, "forecast"), partial(direct, "flow")]
    for way in ways:
        way()
    acting = multiprocessing.get_context("fork").Process(target=action, args=arguments)
    began, waits = time.monotonic(), []
    acting.start()
    for way in itertools.takewhile(lambda _: acting.is_alive(), itertools.cycle(ways)):
        started = time.monotonic()
        way()
        waits.append(time.monotonic() - started)
        time.sleep(0.002)
    assert acting.exitcode == 0
    in_ms = [f"{wait * 1000:.1f}" for wait in (statistics.median(waits), max(waits))]
    return [f"{time.monotonic() - began:.1f}", f"{len(waits):,}", *in_ms]


def _edit(gateway: rig.Server, folders: list[Path], is_served: bool = True) -> None:
    """Until each tool's change has been reported, listed and indexed."""

    def reported() -> int:
        time.sleep(0.1)
        return gateway.log.read_text().count("a tool was changed")

    mark, expected = f"edited{time.monotonic_ns()}", reported()
    for folder in folders:
        text = (folder / "describe").read_text()
        (folder / "new").write_text(text.replace('"description": "', f'"description": "{mark} '))
        (folder / "new").replace(folder / "describe")
        expected += text.count('"input_schema"')
    assert rig.fetch(f"{gateway.url}/api/v1/reload", b"", rig.AUTH)[0] == 200
    rig.wait_until(lambda: not is_served or mark in _answer(gateway, mark))
    rig.wait_until(lambda: reported() >= expected)
    _list_and_search(gateway)


def _lock(gateway: rig.Server) -> None:
    config = gateway.process.cmdline()[-1]
    subprocess.run([*rig.CORDIS, "lock", "--config", config], check=True, capture_output=True)
    rig.wait_until(lambda: "accepts are served" in gateway.log.read_text())
    _list_and_search(gateway)


def _list_and_search(gateway: rig.Server) -> None:
    assert rig.fetch(f"{gateway.url}/v1/tools", None, rig.AUTH)[0] == 200
    _found(gateway, "the weather")


if __name__ == "__main__":
    main(sys.argv[1:])
