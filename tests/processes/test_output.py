"""A child's output in the gateway's log."""

import asyncio
import logging
import os
import re
import sys

import pytest

from cordis_harness.processes import output
from cordis_harness.processes.child import Child

ENV = {"PATH": os.defpath}


@pytest.fixture(autouse=True)
def logged(caplog):
    caplog.set_level(logging.INFO, "cordis.plugin")


def dropped(caplog):
    found = (re.match(r"(\d+) lines? of its output", message) for message in caplog.messages)
    return sum(int(count[1]) for count in found if count)


async def run(directory, code, **options):
    child = await Child.start("own", [sys.executable, "-c", code], directory, ENV, **options)
    await child.process.wait()
    await child.stop()


@pytest.mark.parametrize(("stream", "stdio_limit"), [("stdout", None), ("stderr", 1 << 20)])
async def test_each_line_of_a_flood_is_logged_or_counted_and_the_last_words_are_kept(
    tmp_path, caplog, stream, stdio_limit
):
    code = f"import sys; print('noise\\n' * 300_000 + 'last words', file=sys.{stream})"
    await run(tmp_path, code, stdio_limit=stdio_limit)
    kept = caplog.messages.count("noise")
    assert 1000 < kept < 50_000
    assert kept + dropped(caplog) == 300_000
    assert "last words" in caplog.messages


async def test_a_flood_with_no_line_breaks_is_bounded_too(tmp_path, caplog):
    await run(tmp_path, "print('x' * 8_000_000)")
    assert sum(map(len, caplog.messages)) < 4_000_000
    assert dropped(caplog)


async def test_a_long_start_up_log_is_kept_whole(tmp_path, caplog):
    await run(tmp_path, "for n in range(2000): print(n, 'x' * 100)")
    assert [int(message.split()[0]) for message in caplog.messages] == list(range(2000))


async def test_drops_are_reported_while_the_child_runs(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(output, "REPORT_EVERY_S", 0.05)
    child = await Child.start(
        "own", [sys.executable, "-c", "while True: print('y')"], tmp_path, ENV
    )
    async with asyncio.timeout(30):
        while not dropped(caplog):
            await asyncio.sleep(0.05)
    await child.stop()


async def test_discarded_lines_are_counted_and_give_the_loop_to_others(tmp_path, caplog):
    child = await Child.start("own", ["cat"], tmp_path, ENV, stdio_limit=1000)
    other = asyncio.create_task(asyncio.sleep(0))
    for _ in range(200):
        await child.output.discard(b"a payload\n")
    assert other.done()
    await child.stop()
    assert (dropped(caplog), "payload" in caplog.text) == (200, False)


def test_junk_from_an_mcp_server_is_counted(start_gateway):
    junk = r"""print('a payload\n' * 300 + '{"a": "payload"}\n' * 200, end='')"""
    entry = {"name": "noisy", "protocol": "mcp", "command": [sys.executable, "-c", junk]}
    gateway = start_gateway(entry, ready=False)
    gateway.wait_until(lambda: "500 lines of its output were dropped" in gateway.output)
    assert "payload" not in gateway.output


REPEATER = """
import json, sys
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "repeat", "inputSchema": {"type": "object"}}]},
}
for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        text = "x" * request["params"]["arguments"]["times"]
        results["tools/call"] = {"content": [{"type": "text", "text": text}]}
    if "id" in request:
        answer = {"result": results.get(request["method"], {}), "id": request["id"]}
        print(json.dumps(answer), flush=True)
"""


def test_an_answer_longer_than_the_buffer_is_whole_and_one_past_the_limit_refused(start_gateway):
    entry = {"name": "long", "protocol": "mcp", "command": [sys.executable, "-c", REPEATER]}
    gateway = start_gateway(entry, server={"max_body_bytes": 2_000_000})
    assert "larger than the limit" in gateway.call("repeat", {"times": 5_000_000}).text
    assert len(gateway.result("repeat", {"times": 1_999_000})) == 1_999_000
