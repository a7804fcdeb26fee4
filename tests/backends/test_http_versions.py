"""Which version of HTTP a native plugin is spoken to in, where there is no TLS to settle it."""

import sys
from pathlib import Path

import pytest

from cordis_runtime.ports import free_port

TELLS_ITS_VERSION = """
import asyncio, os
from cordis_runtime import serving
from cordis_runtime.http import json_response

async def answer(request):
    contract = {"name": "work", "protocol": "jsonrpc", "output_schema": {}}
    contract["input_schema"] = {"type": "object"}
    result = {"jsonrpc": "2.0", "id": 1, "result": request.scope.http_version}
    answers = {"/describe": contract, "/health": {"status": "UP"}, "/": result}
    return json_response(answers[request.scope.path])

async def main():
    server = serving.Server(answer, "127.0.0.1", int(os.environ["CORDIS_PORT"]))
    await server.serve(asyncio.Event(), lambda: 0)

serving.run(main())
"""
ONLY_HTTP2 = """
import os, signal
from tests.support.h2_plugin import H2Plugin

plugin = H2Plugin(max_streams=10, port=int(os.environ["CORDIS_PORT"]))
signal.pause()
"""


@pytest.fixture
def both(tmp_path):
    (tmp_path / "both.py").write_text(TELLS_ITS_VERSION)
    return [sys.executable, str(tmp_path / "both.py")]


@pytest.mark.parametrize(("setting", "spoken"), [("auto", "1.1"), ("2", "2")])
def test_the_gateways_own_process_gets_http1_unless_told(start_gateway, both, setting, spoken):
    gateway = start_gateway({"name": "own", "command": both, "http_version": setting})
    assert gateway.result("work") == spoken


@pytest.mark.parametrize(("setting", "spoken"), [("auto", "2"), ("1.1", "1.1")])
def test_an_endpoint_gets_http2_unless_told(start_gateway, start_process, both, setting, spoken):
    port = free_port()
    plugin = start_process(both, port=port, env={"CORDIS_PORT": str(port)})
    gateway = start_gateway({"name": "other", "endpoint": plugin.url, "http_version": setting})
    assert gateway.result("work") == spoken


@pytest.mark.parametrize("status", [426, 505])
def test_a_process_that_refuses_http1_by_status_gets_http2(start_gateway, both, status):
    refusal = f"""async def answer(request):
    if request.scope.http_version != "2":
        return json_response({{}}, {status})
"""
    Path(both[1]).write_text(TELLS_ITS_VERSION.replace("async def answer(request):\n", refusal))
    assert start_gateway({"name": "own", "command": both}).result("work") == "2"


def test_a_process_that_speaks_only_http2_is_served(start_gateway, tmp_path):
    (tmp_path / "only.py").write_text(ONLY_HTTP2)
    command, root = [sys.executable, str(tmp_path / "only.py")], Path(__file__).parents[2]
    gateway = start_gateway({"name": "own", "command": command, "env": {"PYTHONPATH": str(root)}})
    assert gateway.result("work", {"city": "Oslo"})["city"] == "Oslo"
