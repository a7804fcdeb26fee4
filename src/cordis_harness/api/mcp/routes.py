"""Takes each HTTP request on `/mcp` to the method that answers it."""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from cordis_harness.api.envelope import parse_body
from cordis_harness.api.front import trace_id_of
from cordis_harness.api.mcp import messages, sessions, tool_list
from cordis_harness.api.mcp.exchange import Exchange
from cordis_harness.api.mcp.features import LEGACY_METHODS, MODERN_METHODS, FeatureCalls
from cordis_harness.api.mcp.messages import NOT_CACHED, SERVER_INFO, Message
from cordis_harness.api.mcp.notices import Notices
from cordis_harness.api.mcp.sessions import Sessions
from cordis_harness.api.mcp.streams import CallStream, Heartbeat
from cordis_harness.api.mcp.tool_calls import ToolCalls
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.backends.mcp.messages import is_answer
from cordis_harness.core.events import Events, Refused
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.toolset import mcp_labels
from cordis_harness.toolset.selection import Selection, of_query
from cordis_harness.toolset.tools import Toolset
from cordis_protocol import mcp, mcp_features, sse
from cordis_protocol.names import shorten
from cordis_runtime import tasks
from cordis_runtime.http import JSON_HEADERS, Request, Response

_MAX_BATCH = 32
_BATCHING_VERSIONS = (None, "2025-03-26")
_CAPABILITIES = {  # whatever is served now, as a reload may add more while a client stays
    "tools": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "prompts": {"listChanged": True},
    "completions": {},
}
_MODERN_CAPABILITIES: dict[str, Any] = _CAPABILITIES | {"extensions": {mcp.TASKS: {}}}
_ACCEPTED = Response(202, b"", [])
_CANCELLED = Response(200, b"", sse.HEADERS)  # a stream that ends with no answer


@dataclass
class McpRoutes:
    toolset: Toolset
    events: Events
    calls: ToolCalls
    features: FeatureCalls
    notices: Notices
    sessions: Sessions = field(default_factory=Sessions)
    heartbeat: Heartbeat = field(default_factory=Heartbeat)

    def add_to(self, router: Router) -> None:
        refusal = functools.partial(messages.error_response, None)
        for path in ("/mcp", "/mcp/"):
            router.add("POST", path, Access.CALL, self._post, refusal)
            router.add("GET", path, Access.CALL, self._get, refusal)
            router.add("DELETE", path, Access.CALL, self._delete, refusal)

    async def _post(self, request: Request, caller: Caller) -> Response | None:
        sent = None
        try:
            sent = await parse_body(await request.body())
            if type(sent) is list:
                return await self._batch(sent, request, caller)
            return await self._one(sent, request, caller)
        except Failure as failure:
            return self._refuse(sent, failure, request, caller)

    async def _get(self, request: Request, caller: Caller) -> None:
        """The legacy era's stream of notices."""
        if (
            request.scope.method != "GET"
            or sse.CONTENT_TYPE not in request.headers.get("accept", "")
            or request.headers.get(mcp.VERSION_HEADER) == mcp.MODERN
        ):
            raise _use_post(request)
        session = self.sessions.of(request, caller)
        if session:
            self.sessions.cancel(session, None)  # a notice goes to only one of a client's streams
        with self.sessions.cancellable(session, None) if session else contextlib.nullcontext():
            await self.notices.serve_legacy(request, caller, session)

    async def _delete(self, request: Request, caller: Caller) -> Response:
        session = self.sessions.of(request, caller)
        if session is None:
            raise _use_post(request)
        self.sessions.end(session)
        self.notices.end_session(session)
        return Response(204, b"", [])

    def _one(
        self, sent: Any, request: Request, caller: Caller, *, alone: bool = True
    ) -> Awaitable[Response | None]:
        is_response = type(sent) is dict and is_answer(sent)
        if is_response and (session := self.sessions.of(request, caller)):
            self.calls.rounds.take_answer(session, sent)
            return _accept()  # also if it comes late: a refusal would end some clients' sessions
        message = messages.read(sent, request.headers)
        session = None if message.modern else self.sessions.of(request, caller)
        if message.id is None:
            request_id = message.params.get("requestId")
            cancels = message.method == "notifications/cancelled" and type(request_id) in (int, str)
            if session and cancels:
                self.sessions.cancel(session, request_id)
            return _accept()
        exchange = Exchange(message, request, caller, session)
        if message.method == "tools/call":
            return self._call(exchange, self.calls.answer, may_stream=alone)
        if message.method in (MODERN_METHODS if message.modern else LEGACY_METHODS):
            return self._call(exchange, self.features.answer, may_stream=alone)
        if message.modern and message.method in mcp.TASK_METHODS:
            return self.calls.tasks.answer(exchange)
        if message.modern and message.method == mcp.LISTEN and alone:
            return self.notices.serve_modern(exchange)
        return self._describe(message, caller, of_query(request.scope.query_string))

    async def _call(
        self,
        exchange: Exchange,
        answer: Callable[[Exchange], Awaitable[Response]],
        *,
        may_stream: bool,
    ) -> Response | None:
        message, request, session = exchange.message, exchange.request, exchange.session
        stream = response = None
        if may_stream and sse.CONTENT_TYPE in request.headers.get("accept", ""):
            token = message.meta.get(mcp.META_PROGRESS_TOKEN)
            stream = exchange.stream = CallStream(request, token)
            if token is not None and isinstance(token, str | int):
                exchange.progress = stream.report
            self.heartbeat.add(stream)
        try:
            if session:  # such a client cancels by saying so, and any other by leaving
                request.survives_disconnect = mcp.LEAVING_CANCELS_HEADER not in request.headers
                with self.sessions.cancellable(session, message.id):
                    response = await answer(exchange)
            else:
                response = await answer(exchange)
            if stream and stream.started:
                await stream.answer(response.body if response else None)
                return None
        except Failure as failure:
            if not (stream and stream.started):
                raise
            await stream.answer(
                self._refuse({"id": message.id}, failure, request, exchange.caller).body
            )
            return None
        finally:
            if stream:
                stream.close()
                self.heartbeat.remove(stream)
        return response or _CANCELLED

    async def _describe(self, message: Message, caller: Caller, selection: Selection) -> Response:
        headers = JSON_HEADERS
        result: dict[str, Any]
        match message.method, message.modern:
            case "tools/list", modern:
                result = await tool_list.listed(self.calls, message, caller, selection)
                result |= NOT_CACHED if modern else {}
            case "server/discover", True:
                result = {"supportedVersions": [mcp.MODERN], "capabilities": _MODERN_CAPABILITIES}
                result |= NOT_CACHED | await self._instructions(caller, selection)
            case "initialize", False:
                asked = message.params.get("protocolVersion")
                revision = asked if asked in mcp.LEGACY else mcp.LEGACY[0]
                result = {
                    "protocolVersion": revision,
                    "capabilities": _CAPABILITIES,
                    "serverInfo": SERVER_INFO,
                    **await self._instructions(caller, selection),
                }
                modes = mcp.elicitation_modes(message.params.get("capabilities"))
                headers = [
                    *headers,
                    (mcp.SESSION_HEADER, sessions.new_id(revision, modes)),
                    ("access-control-expose-headers", mcp.SESSION_HEADER),
                ]
            case "ping", False:
                result = {}
            case method, modern:
                # Clients set a log level as a matter of course: nothing to record.
                unknown = f"Method not found: {shorten(method)}"
                failure = Failure("not_found", unknown, status=404 if modern else 200)
                return messages.error_response({"id": message.id}, failure)
        return Response(200, message.result(result), headers)

    async def _instructions(self, caller: Caller, selection: Selection) -> dict[str, str]:
        tools = await self.toolset.current()
        serving = self.features.directory.serving(mcp_features.COMPLETE, caller, selection)
        return mcp_labels.instructions(tools.values(), serving.values(), caller, selection)

    async def _batch(self, batch: list[Any], request: Request, caller: Caller) -> Response:
        if request.headers.get(mcp.VERSION_HEADER) not in _BATCHING_VERSIONS:
            raise Failure("invalid_request", "This protocol version has no batches")
        if not 0 < len(batch) <= _MAX_BATCH:
            raise Failure("invalid_request", f"A batch holds 1 to {_MAX_BATCH} messages")

        async def answer(sent: Any) -> bytes:
            try:
                response = await self._one(sent, request, caller, alone=False)
            except Failure as failure:
                response = self._refuse(sent, failure, request, caller)
            return response.body if response else b""

        bodies = b",".join(filter(None, await tasks.gather(map(answer, batch))))
        return Response(200, b"[%b]" % bodies, JSON_HEADERS) if bodies else _ACCEPTED

    def _refuse(self, sent: Any, failure: Failure, request: Request, caller: Caller) -> Response:
        self.events.emit(Refused(caller, failure, trace_id_of(request)))
        return messages.error_response(sent, failure)


async def _accept() -> Response:
    return _ACCEPTED


def _use_post(request: Request) -> Failure:
    request.reply_headers = [*(request.reply_headers or []), ("allow", "POST")]
    return Failure("invalid_request", "This is an MCP endpoint; use POST here", status=405)
