"""Existing servers, real and scripted, and a backend driven with no gateway around it."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from cordis_harness.backends.registry import new_backend
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.core.failure import Failure
from tests.support.fake_plugin import FakePlugin, Raw
from tests.support.in_process import make_call

PEERS = Path(__file__).parents[1] / "backends" / "peers"
EVENT_STREAM = {"content-type": "text/event-stream"}


class Driven:
    """What a replica does with a backend, one step at a time."""

    def __init__(self, directory, limit=1_000_000, contract=None, **settings):
        config = msgspec.convert({"name": "up", **settings}, PluginConfig)
        source = PluginSource(config, directory, contract)
        self.backend = new_backend(source, config.endpoint or "", limit, os.environ | config.env)
        self.stale = 0
        self.backend.on_stale = self._went_stale
        self.methods = {}

    async def describe(self):
        contract = await self.backend.describe()
        self.methods = contract.methods
        return contract

    async def call(self, name, params=None, *, token=None, progress=None, **who):
        call = make_call(params, started=time.monotonic(), progress=progress, **who)
        assert self.methods[name].input.problem(call.request.params) is None
        credentials = self.backend.credentials.with_token(token)
        try:
            return await self.backend.call(self.methods[name], call, credentials, 30)
        except Failure as failure:
            raise failure.redacted(credentials.redactor) from None

    def _went_stale(self):
        self.stale += 1


@dataclass
class Seen:
    verb: str
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Scripted(FakePlugin):
    """Any HTTP server: `answer(seen)` gives JSON, a Raw or DROP."""

    def __init__(self, answer=lambda seen: {}, **options):
        self.seen = []
        super().__init__(answer, **options)
        verbs = dict.fromkeys(
            ("do_PUT", "do_PATCH", "do_DELETE", "do_QUERY", "do_COPY"), self._handler.do_POST
        )
        self._server.RequestHandlerClass = type("Handler", (self._handler,), verbs)

    @property
    def _handler(self):
        return self._server.RequestHandlerClass

    def _route(self, *request):
        seen = Seen(*request)
        self.seen.append(seen)
        return self.answer(seen)


class ScriptedMcp(Scripted):
    """`on_call(message)` gives a result, a Raw or DROP. With `session` it is a legacy server."""

    def __init__(self, on_call=lambda message: {"content": []}, *, tools=None, session=None):
        self.on_call = on_call
        self.tools = [tool("work")] if tools is None else tools
        self.session = session
        self.page_size = 1000
        self.greeting = {}
        super().__init__(self._serve)

    def entry(self, name="up", **settings):
        return super().entry(name, protocol="mcp", **settings)

    def sent(self, method):
        return [seen for seen in self.seen if seen.body and seen.json.get("method") == method]

    def _serve(self, seen):
        message = seen.json if seen.body else {}
        method, headers = message.get("method"), {}
        if self.session and method == "initialize":
            result = {"protocolVersion": "2025-06-18", "capabilities": {}}
            headers = {"mcp-session-id": self.session}
        elif seen.headers.get("mcp-session-id") != self.session:
            return Raw(404 if "mcp-session-id" in seen.headers else 400)
        elif method is None or "id" not in message:
            return Raw(202)
        elif method == "tools/list":
            start = int(message["params"].get("cursor", 0))
            result = {"tools": self.tools[start : start + self.page_size]}
            if start + self.page_size < len(self.tools):
                result["nextCursor"] = str(start + self.page_size)
        elif method == "tools/call":
            result = self.on_call(message)
        else:
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {}, **self.greeting}
        if not isinstance(result, dict):
            return result
        return Raw(200, {"jsonrpc": "2.0", "id": message["id"], "result": result}, headers)


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


def events(*messages):
    lines = (f"data: {json.dumps({'jsonrpc': '2.0', **message})}\r\n\r\n" for message in messages)
    return Raw(200, "".join(lines).encode(), EVENT_STREAM)
