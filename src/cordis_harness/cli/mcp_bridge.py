"""Carries MCP messages between standard streams and a gateway's `/mcp`.

It outlives the gateway's restarts, as a session's id does, and dropping a request is how it
cancels one in either era.
"""

import asyncio
import contextlib
import sys
import threading
from collections.abc import AsyncIterator, Coroutine
from typing import Any, BinaryIO

import pyqwest

from cordis_client import AsyncClient, GatewayError
from cordis_client.answers import no_answer
from cordis_harness.backends import http1, http_response
from cordis_protocol import json_codec, mcp, mcp_features, rpc, sse
from cordis_runtime.http import MAX_BODY_BYTES

_RECONNECT_S = 1
_LISTS_CHANGED = (mcp.LIST_CHANGED, mcp_features.PROMPTS_CHANGED, mcp_features.RESOURCES_CHANGED)


class BridgeClient(AsyncClient):
    """Its plain connections are quicker, and belong to one event loop."""

    spare_key: str | None = None  # for when the gateway begins to ask for one

    @contextlib.asynccontextmanager
    async def stream(self, *request: Any, **more: Any) -> AsyncIterator[pyqwest.Response]:
        async with super().stream(*request, **more) as response:
            if response.status == 401 and self.spare_key:
                self._headers["authorization"] = f"Bearer {self.spare_key.strip()}"
            yield response

    def _connect(self, **options: Any) -> None:
        super()._connect(**options)
        if self.url.startswith("http:"):
            self._pool = http1.Pool(self.url, options["pool_idle_timeout"])
            self._open = self._open_plain

    @contextlib.asynccontextmanager
    async def _open_plain(self, *request: Any) -> AsyncIterator[http_response.Response]:
        async with contextlib.aclosing(await self._pool.send(*request)) as response:
            yield response


class Bridge:
    def __init__(
        self, client: AsyncClient, context: dict[str, Any], output: BinaryIO, path: str = "/mcp"
    ) -> None:
        self._path = path
        self._client = client
        self._output = output
        self._headers = {"content-type": "application/json", "accept": mcp.ACCEPT}
        self._headers[mcp.LEAVING_CANCELS_HEADER] = "true"
        if context:
            text = json_codec.encode(context).decode()
            self._headers[mcp.CONTEXT_HEADER] = mcp.encode_header(text)
        self._tasks = asyncio.TaskGroup()
        self._running: dict[str | int, asyncio.Task[None]] = {}
        self._endless: set[asyncio.Task[None]] = set()
        self._following = False
        self._subscribed: dict[str, Any] = {}  # a legacy client's requests, by URI
        self._asked: dict[str, Any] = {}  # the ids of open questions, with those of their calls
        self._has_left = False
        self._mirrored: dict[str, mcp.Mirrored] = {}

    async def serve(self, descriptor: int) -> None:
        """Forwards messages until the input has ended and each call has been answered."""
        async with self._client, self._tasks:
            async for line in _lines(descriptor):
                if line.strip():
                    self._take(line)
            for task in self._endless:
                task.cancel()
            self._following = self._has_left = True  # too late to start
            self._cancel_questions()

    def _take(self, line: bytes) -> None:
        try:
            if len(line) > MAX_BODY_BYTES:
                raise json_codec.JsonError(f"a message is larger than {MAX_BODY_BYTES} bytes")
            sent = json_codec.decode(line)
        except json_codec.JsonError as error:
            self._write(rpc.error_message(None, rpc.PARSE_ERROR, f"Parse error: {error}"))
            return
        match sent:
            case {
                "method": "notifications/cancelled",
                "params": {"requestId": int() | str() as key},
            }:
                if key in self._running:
                    self._running[key].cancel()
            case {"method": str()} if "id" not in sent:
                pass  # no other notification means anything to the gateway
            case {"method": str(method), "id": int() | str() as key}:
                task = self._running[key] = self._start(
                    self._forward(sent, key), endless=method == mcp.LISTEN
                )
                task.add_done_callback(lambda _: self._end(key))
            case {"id": str(key)} if key in self._asked:
                del self._asked[key]
                self._start(self._send_quietly(sent), endless=False)
            case _:
                self._start(self._forward(sent, None), endless=False)

    def _end(self, key: str | int) -> None:
        self._running.pop(key, None)
        for question in [one for one, call in self._asked.items() if call == key]:
            self._withdraw(question)

    def _withdraw(self, question: str) -> None:
        self._asked.pop(question, None)
        notice = mcp.notification("notifications/cancelled", {"requestId": question})
        self._write(json_codec.encode(notice))

    def _cancel_questions(self) -> None:
        """The calls that wait for them could never end."""
        while self._asked:
            question, _ = self._asked.popitem()
            answer = {"jsonrpc": "2.0", "id": question, "result": {"action": "cancel"}}
            self._start(self._send_quietly(answer), endless=False)

    async def _send_quietly(self, sent: Any) -> None:
        with contextlib.suppress(GatewayError):
            await self._post(sent)

    def _start(self, work: Coroutine[Any, Any, None], *, endless: bool) -> asyncio.Task[None]:
        task = self._tasks.create_task(work)
        if endless:
            self._endless.add(task)
            task.add_done_callback(self._endless.discard)
        return task

    async def _forward(self, sent: Any, request_id: str | int | None) -> None:
        try:
            answer = await self._post(sent)
            match answer:
                case {"error": {"code": mcp.HEADER_MISMATCH}}:
                    await self._learn_mirrored_params()
                    answer = await self._post(sent)
                case {"result": {"protocolVersion": str(revision)}}:
                    self._headers[mcp.VERSION_HEADER] = revision
                    if not self._following:
                        self._following = True
                        opened = asyncio.Event()
                        self._start(self._follow_notices(opened), endless=True)
                        await opened.wait()
            match sent, answer:
                case {"method": mcp_features.SUBSCRIBE, "params": {"uri": str(uri)}}, {"result": _}:
                    self._subscribed[uri] = sent
                case {"method": "resources/unsubscribe", "params": {"uri": str(uri)}}, _:
                    self._subscribed.pop(uri, None)
        except GatewayError as error:
            doubt = "; the call may have run" if error.maybe_executed else ""
            self._write(rpc.error_message(request_id, rpc.INTERNAL_ERROR, f"{error}{doubt}"))
            return
        if isinstance(answer, dict):  # a refusal before the body is read has no request id
            answer = {"jsonrpc": "2.0"} | answer
            answer["id"] = answer.get("id") if request_id is None else request_id
            answer.pop("meta", None)
        if answer is not None:
            self._write(json_codec.encode(answer))

    async def _post(self, sent: Any) -> Any:
        """The answer. Notifications that come before it are written as they arrive."""
        headers, body = self._headers | self._modern_headers(sent), json_codec.encode(sent)
        async with self._client.stream("POST", self._path, headers, body) as response:
            if response.status == 202:
                return None
            if session := response.headers.get(mcp.SESSION_HEADER):
                self._headers[mcp.SESSION_HEADER] = session
            async for data in _messages(response):
                try:
                    message = json_codec.decode_trusted(data)
                except ValueError:
                    break
                match message:
                    case {"method": mcp.ELICIT, "id": str(key)}:
                        self._asked[key] = sent["id"]
                        self._write(data)
                        if self._has_left:
                            self._cancel_questions()
                    case {"method": "notifications/cancelled", "params": {"requestId": str(key)}}:
                        self._withdraw(key)
                    case {"method": _}:
                        self._write(data)
                    case {"result": _} | {"error": {"code": _}} | [*_]:
                        return message
        problem = f"{self._client.url} gave no MCP answer (HTTP {response.status})"
        raise no_answer(problem, maybe_executed=not 300 <= response.status < 500)

    def _modern_headers(self, sent: Any) -> dict[str, str]:
        match sent:
            case {"method": str(method), "params": {"_meta": {mcp.META_VERSION: str(version)}}}:
                named = {mcp.VERSION_HEADER: version, mcp.METHOD_HEADER: method}
            case _:
                return {}
        params, mirrored = sent["params"], {}
        if isinstance(name := params.get(mcp.ALL_NAMED_BY.get(method)), str):
            named[mcp.NAME_HEADER] = name
            if method == "tools/call":
                mirrored = mcp.param_headers(self._mirrored.get(name, {}), params.get("arguments"))
        return {header: mcp.encode_header(text) for header, text in named.items()} | mirrored

    async def _learn_mirrored_params(self) -> None:
        """Learns which params tools want as headers, since a stdio client sends none."""
        asked, tools = {"jsonrpc": "2.0", "id": 0, "method": "tools/list"}, []
        while True:
            page = (await self._post(asked)).get("result", {})
            tools += page.get("tools", [])
            if "nextCursor" not in page:
                break
            asked["params"] = {"cursor": page["nextCursor"]}
        self._mirrored = {tool["name"]: mcp.mirrored_params(tool["inputSchema"]) for tool in tools}

    async def _follow_notices(self, opened: asyncio.Event) -> None:
        """Relays the legacy protocol's notifications, which need no request from the client."""
        try:
            while True:
                with contextlib.suppress(GatewayError):
                    async with self._client.stream("GET", self._path, self._headers) as response:
                        if response.status == 200:
                            if opened.is_set():
                                await self._catch_up()
                            opened.set()
                            async for notice in _messages(response):
                                self._write(notice)
                opened.set()
                await asyncio.sleep(_RECONNECT_S)
        finally:
            opened.set()

    async def _catch_up(self) -> None:
        """Anything may have changed during the gap, and a new gateway knows of no subscription."""
        for method in _LISTS_CHANGED:
            self._write(json_codec.encode(mcp.notification(method, {})))
        for uri, request in list(self._subscribed.items()):
            await self._post(request | {"id": "subscribe-again"})
            self._write(json_codec.encode(mcp.notification(mcp_features.UPDATED, {"uri": uri})))

    def _write(self, message: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # the client has gone; its input ends next
            self._output.write(message + b"\n")
            self._output.flush()


async def _messages(response: pyqwest.Response) -> AsyncIterator[bytes]:
    if not response.headers.get("content-type", "").startswith(sse.CONTENT_TYPE):
        yield b"".join([chunk async for chunk in response.content])
        return
    parser = sse.Parser(sys.maxsize)  # the gateway bounds its answers
    async for chunk in response.content:
        for event in parser.feed(chunk):
            yield event.data


async def _lines(descriptor: int) -> AsyncIterator[bytes]:
    """Stdin's lines, long ones cut. A thread reads them: the loop cannot watch a plain file."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        # Not sys.stdin itself: a thread that holds its lock aborts the interpreter's exit.
        with open(descriptor, "rb", closefd=False) as source:
            while line := source.readline(MAX_BODY_BYTES + 1):
                loop.call_soon_threadsafe(lines.put_nowait, line)
                while line and not line.endswith(b"\n"):
                    line = source.readline(MAX_BODY_BYTES)
        loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        yield line
