"""MCP over Streamable HTTP: each message is one POST, answered with JSON or an event stream."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

import pyqwest

from cordis_harness.backends import errors
from cordis_harness.backends.http import HttpClient, HttpReply, connection_failure
from cordis_harness.backends.loose import members
from cordis_harness.backends.mcp.link import (
    Answer,
    Link,
    Message,
    Session,
    SessionLostError,
    briefly,
    identify,
)
from cordis_harness.core.call import Call, Progress
from cordis_harness.core.failure import Failure, violation
from cordis_protocol import json_codec, mcp, rpc, sse
from cordis_runtime.transport import TRANSPORT_ERRORS

_MODERN_ID = 1  # with no session, HTTP alone pairs each answer with its request
_POST_HEADERS = {"content-type": "application/json", "accept": mcp.ACCEPT}
_OTHER_ERA = (400, 404, 405)  # how a server answers the handshake or session of the other era
_ADVICE = {
    401: "check the credentials in `headers`",
    403: "check the credentials in `headers`",
    404: "`endpoint` is the whole URL, which often ends in /mcp",
    405: "`endpoint` must speak Streamable HTTP, not the older HTTP+SSE",
}


class HttpLink(Link):
    handshake_timeout_s = 10

    def __init__(
        self, http: HttpClient, max_reply_bytes: int, on_change: Callable[[], None]
    ) -> None:
        super().__init__(on_change)
        self._http = http
        self._max_reply_bytes = max_reply_bytes
        self.credentials = http.credentials

    async def check(self, timeout_s: float) -> None:
        session = await self.connect()
        try:
            await self._ping()
        except Failure as failure:
            if failure.data.get("http_status") in _OTHER_ERA:
                self._forget(session)
            raise
        except asyncio.CancelledError:
            self._http.connect()
            raise

    async def close(self) -> None:
        session = self.session
        await super().close()
        if session and session.id:
            await briefly(self._http.send("DELETE", self._http.url, _session_headers(session)))

    async def _open(self) -> Session:
        self._http.connect()
        try:
            with contextlib.suppress(Failure):  # legacy servers refuse it in many ways
                return await self._discover()
            return await self._initialize()
        except Failure as failure:
            advice = _ADVICE.get(failure.data.get("http_status", 0))
            if failure.kind == "contract_violation":
                advice = "check the path of `endpoint`, and its final slash"
            if advice:
                raise failure.replace(message=f"{failure.message}; {advice}") from None
            raise

    async def _exchange(
        self,
        session: Session,
        request: Message,
        headers: Mapping[str, str] | None,
        call: Call | None,
    ) -> Answer:
        progress = call.progress if call else None
        sent_headers = {**_POST_HEADERS, **_session_headers(session), **(headers or {})}
        if session.is_modern:
            sent_headers[mcp.METHOD_HEADER] = request["method"]
        identify(request, _MODERN_ID if session.is_modern else next(self._ids), progress)
        http = self._http
        try:
            body = json_codec.encode(request)
            response = await http.open("POST", http.url, sent_headers, body, None, call)
            if session.version is None:
                session.id = response.headers.get(mcp.SESSION_HEADER)
            if _is_stream(response):
                message, size = await self._follow(session, response, progress)
            else:
                reply = await http.read(response)
                if reply.status != 200:
                    raise self._failure_of_status(session, reply)
                message, size = reply.json(), len(reply.body)
        except asyncio.CancelledError:
            if not session.is_modern:  # where hanging up does not mean cancel
                self._abandon(session, request)
            raise
        if type(message) is not dict or message.get("jsonrpc") != "2.0":
            raise violation("its answer is not a JSON-RPC 2.0 object")
        if message.get("id") != request["id"] and "error" not in message:
            raise violation("its answer has another request's `id`")
        return message, size

    async def _tell(self, session: Session, message: Message) -> None:
        headers = {**_POST_HEADERS, **_session_headers(session)}
        reply = await self._http.send("POST", self._http.url, headers, json_codec.encode(message))
        if not 200 <= reply.status < 300:
            raise self._failure_of_status(session, reply)

    async def _listen(self, session: Session) -> None:
        if session.is_modern:
            await super()._listen(session)
            return
        headers = {"accept": sse.CONTENT_TYPE, **_session_headers(session)}
        response = await self._http.open("GET", self._http.url, headers)
        if not _is_stream(response):
            raise self._failure_of_status(session, await self._http.read(response))
        await self._follow(session, response, None)

    async def _follow(
        self, session: Session, response: pyqwest.Response, progress: Progress | None
    ) -> Answer:
        """Reads an event stream up to the first answer."""
        parser = sse.Parser(self._max_reply_bytes)
        try:
            async for chunk in response.content:
                for event in parser.feed(chunk):
                    if event.name != "message":
                        continue
                    message = members(json_codec.decode(event.data))
                    if "method" not in message:
                        self._spawn(briefly(_finish(response)))
                        return message, len(event.data)
                    await self._react(session, message, progress)
            raise EOFError
        except BaseException as error:
            await response.aclose()
            if isinstance(error, json_codec.JsonError | sse.EventTooLargeError):
                raise violation(f"its answer was refused: {error}") from None
            if isinstance(error, (EOFError, *TRANSPORT_ERRORS)):
                raise connection_failure(error, answered=True) from None
            raise

    def _failure_of_status(self, session: Session, reply: HttpReply) -> Failure:
        body = reply.json_object()
        error = members(body, "error") if body.get("jsonrpc") == "2.0" else {}
        if _turned_away(session, reply.status, error):
            return SessionLostError()
        if error and reply.status >= 400 and reply.status != 429:
            return self._failure(error, reply.status)
        return errors.http_failure(reply)


def _session_headers(session: Session) -> dict[str, str]:
    headers = {mcp.VERSION_HEADER: session.version} if session.version else {}
    if session.id:
        headers[mcp.SESSION_HEADER] = session.id
    return headers


def _is_stream(response: pyqwest.Response) -> bool:
    content_type = response.headers.get("content-type", "")
    return response.status == 200 and content_type.lower().startswith(sse.CONTENT_TYPE)


def _turned_away(session: Session, status: int, error: Message) -> bool:
    """Only answers that no tool can cause, since the request is then sent again."""
    if session.is_modern:
        return status == 400 and error.get("code") == mcp.UNSUPPORTED_VERSION
    # The protocol asks for 404, but servers copied from the TypeScript examples answer thus.
    unknown = error.get("code") == rpc.SERVER_ERROR and "session" in str(error).lower()
    return bool(session.id and session.version) and (status == 404 or (status == 400 and unknown))


async def _finish(response: pyqwest.Response) -> None:
    """An HTTP/1.1 connection can be used again only if its stream was read to the end."""
    try:
        async for _ in response.content:
            pass
    except TRANSPORT_ERRORS:
        pass
    finally:
        await response.aclose()
