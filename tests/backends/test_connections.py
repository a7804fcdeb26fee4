"""No call is lost to a connection that another call, or a pause, has spoilt. None runs twice."""

import asyncio
import contextlib
import json
import sys
import uuid
from collections import Counter

import httpx
import pyqwest
import pytest

from cordis_runtime.ports import free_port
from cordis_runtime.transport import new_transport
from tests.support.certificates import Authority
from tests.support.gateway import Gateway
from tests.support.nginx import nginx_command
from tests.support.processes import Process, frozen, listens, needs_module
from tests.support.upstreams import PEERS

PROTOCOLS = ("jsonrpc", "openapi", "mcp")
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
KEYS = {name: f"{name}-key-of-the-test" for name in ("steady", "hasty")}
NEVER_OPENS = {"failure_threshold": 1_000_000}


class Stage:
    """uvicorn with a keep-alive of 1 s, as `PROTOCOL-direct` and behind nginx as `PROTOCOL-h2`."""

    def __init__(self, directory, stack):
        needs_module("uvicorn")
        own, front, authority = free_port(), free_port(), Authority(directory)
        self.url = f"http://127.0.0.1:{own}"
        cert, key = authority.issue("server")
        server = f"""server {{ listen 127.0.0.1:{front} ssl http2;
            ssl_certificate {cert}; ssl_certificate_key {key};
            location / {{ proxy_pass {self.url}; }} }}"""
        uvicorn = [sys.executable, "-m", "uvicorn", "ledger:app", "--port", own]
        uvicorn += ["--timeout-keep-alive", 1, "--no-access-log"]
        for port, command in ((own, uvicorn), (front, nginx_command(directory, server))):
            self.nginx = Process(command, directory / f"{port}.log", cwd=PEERS)
            stack.callback(self.nginx.kill)
            self.nginx.wait_until(lambda port=port: listens(port))
        ways = {
            "direct": {"endpoint": self.url, "circuit_breaker": NEVER_OPENS},
            "h2": {"endpoint": f"https://127.0.0.1:{front}", "ca_cert": authority.cert},
        }
        plugins = [
            entry
            | {"name": f"{protocol}-{way}", "protocol": protocol, "retry_count": 0}
            | {"endpoint": entry["endpoint"] + ("/mcp" if protocol == "mcp" else "")}
            | {"health_check": {"interval_ms": 600_000}}  # or checks would keep connections open
            for protocol in PROTOCOLS
            for way, entry in ways.items()
        ]
        keys = [{"name": name, "key": key, "admin": True} for name, key in KEYS.items()]
        config = {"plugins": plugins, "auth": {"keys": keys}}
        self.gateway = Gateway(directory, config, key=KEYS["steady"])
        stack.callback(self.gateway.stop)
        for plugin in plugins:
            self.gateway.wait_for(plugin["name"])
        self._client = pyqwest.Client(new_transport())

    async def answer(self, plugin, caller="steady", timeout_ms=None, **params):
        body = {"plugin": plugin, "params": params, "timeout_ms": timeout_ms}
        headers = {"authorization": f"Bearer {KEYS[caller]}"}
        url = f"{self.gateway.url}/v1/plugins/call"
        return (await self._client.post(url, headers, json.dumps(body).encode())).json()

    async def call(self, *arguments, **params):
        """Gives "ok", or the error's kind."""
        answer = await self.answer(*arguments, **params)
        return answer["error"]["data"]["kind"] if "error" in answer else "ok"

    async def writes(self, plugin, count, together, **params):
        """Makes so many, and checks that each succeeds and runs exactly once."""
        prefix, slots = uuid.uuid4().hex, asyncio.Semaphore(together)

        async def write(number):
            async with slots:
                return await self.call(plugin, id=f"{prefix}{number}", **params)

        assert Counter(await asyncio.gather(*map(write, range(count)))) == {"ok": count}
        async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
            runs = (await client.get(f"{self.url}/runs", params={"prefix": prefix})).json()
        assert list(runs.values()) == [1] * count


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Stage(tmp_path_factory.mktemp("connections"), stack)


async def test_a_burst_after_a_pause_loses_nothing_to_the_race_for_http2(stage):
    for protocol in PROTOCOLS:
        await asyncio.sleep(1.6 if protocol == PROTOCOLS[0] else 0)
        with frozen(stage.nginx.pid):  # so that all the handshakes end together
            burst = asyncio.ensure_future(stage.writes(f"{protocol}-h2", 150, 150))
            await asyncio.sleep(0.3)
        await burst


@every_protocol
async def test_an_operation_that_raises_fails_no_other(stage, protocol):
    plugin = f"{protocol}-direct"

    async def raising():
        return {await stage.call(plugin, fail="now") for _ in range(30)}

    kinds, _ = await asyncio.gather(raising(), stage.writes(plugin, 200, 6))
    assert kinds == {"plugin_error"}


async def test_a_connection_that_the_server_is_about_to_close_is_not_used(stage):
    async def connection():
        return (await stage.answer("openapi-direct"))["result"]["port"]

    while (first := await connection()) != await connection():
        pass  # until one is seen to be kept
    await asyncio.sleep(0.9)
    assert await connection() != first


async def test_a_server_that_hangs_up_after_good_answers_soon_loses_no_more(stage):
    endings = [await stage.call("jsonrpc-direct", fail="later", ms=30) for _ in range(20)]
    assert endings.count("ok") >= 19


@every_protocol
@pytest.mark.parametrize("how", ["times out", "leaves"])
async def test_a_caller_that_abandons_calls_breaks_no_others_connection(stage, protocol, how):
    plugin = f"{protocol}-h2"

    async def abandon(wait_s):
        if how == "times out":
            return await stage.call(plugin, "hasty", wait_s * 1000, ms=1000)
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(stage.call(plugin, "hasty", ms=1000), wait_s)

    steady = asyncio.ensure_future(stage.writes(plugin, 20, 20, ms=1200))
    await asyncio.sleep(0.2)
    with frozen(stage.nginx.pid):  # so that it finds all the resets at once
        for _ in range(4):
            await asyncio.gather(*(abandon(0.15) for _ in range(100)))
    await steady
    await stage.writes(plugin, 5, 1)
