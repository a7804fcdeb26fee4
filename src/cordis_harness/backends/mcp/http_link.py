"""MCP over Streamable HTTP: each message is one POST, answered with JSON or an event stream."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import urljoin, urlsplit

from cordis_harness.backends import errors
from cordis_harness.backends.http import HttpClient, HttpReply, connection_failure
from cordis_harness.backends.loose import members
from cordis_harness.backends.mcp.incoming import react
from cordis_harness.backends.mcp.link import Link, briefly
from cordis_harness.backends.mcp.messages import (
    Answer,
    Message,
    Session,
    SessionLostError,
    id_of,
    identify,
    is_answer,
    messages_in,
)
from cordis_harness.backends.senders import Response, is_stream
from cordis_harness.core.call import Call
from cordis_harness.core.failure import Failure, violation
from cordis_protocol import json_codec, mcp, sse
from cordis_runtime.transport import TRANSPORT_ERRORS

_REDIRECTS, _MAX_REDIRECTS = range(301, 309), 3
_RESUME_AFTER_MS, _MIN_RESUME_AFTER_MS = 1000, 10
_MAX_FAILED_RESUMPTIONS = 2
_POST_HEADERS = {"content-type": "application/json", "accept": mcp.ACCEPT}
_OTHER_ERA = (400, 404, 405)  # how a server answers the handshake or session of the other era
_OUTAGES = (401, 408, 429)  # they say nothing about the request, whatever their body holds
_ADVICE = {
    403: "check the credentials in `headers`",
    404: "`endpoint` is the whole URL, which often ends in /mcp",
    405: "`endpoint` speaks neither Streamable HTTP nor HTTP+SSE",
}


class HttpLink(Link):
    handshake_timeout_s = 10

    def __init__(
        self, http: HttpClient, max_reply_bytes: int, on_change: Callable[[], None]
    ) -> None:
        super().__init__(on_change)
        self._http = http
        self._url = http.url  # or where that has redirected to
        self._max_reply_bytes = max_reply_bytes
        self.credentials = http.credentials

    async def check(self, timeout_s: float) -> None:
        session = await self.connect()
        try:
            await self._probe(timeout_s)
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
            headers, credentials = _session_headers(session), self._credentials_for(None)
            await briefly(self._http.send("DELETE", self._url, headers, None, credentials))

    async def _open(self) -> Session:
        known = self.follows
        if isinstance(known, HttpLink) and known.session and not known.session.is_modern:
            self._url = known._url
            return await self._initialize()
        self._http.connect()
        self._url = self._http.url
        try:
            if self.era == "legacy":
                return await self._initialize()
            # Legacy servers refuse it in many ways, and some ignore it.
            with contextlib.suppress(Failure, TimeoutError):
                async with asyncio.timeout(self.handshake_timeout_s / 2):
                    with contextlib.suppress(SessionLostError):  # as from a fleet in mid-upgrade
                        return await self._discover()
                    return await self._discover()
            return await self._initialize()
        except Failure as failure:
            advice = _ADVICE.get(failure.data.get("http_status", 0))
            if failure.kind == "contract_violation":
                advice = "check `endpoint`"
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
        identify(request, next(self._ids), progress)
        try:
            response = await self._send("POST", sent_headers, json_codec.encode(request), call)
            if session.version is None:
                session.id = response.headers.get(mcp.SESSION_HEADER)
            if is_stream(response):
                return await self._await_answer(session, response, request["id"], call)
            reply = await self._http.read(response)
            if reply.status >= 300:
                if await self._has_lost(session, request, reply):
                    raise SessionLostError
                raise self._failure_of_status(reply, request["id"])
        except asyncio.CancelledError:
            self._http.abandoned(call)
            if not session.is_modern:  # where hanging up does not mean cancel
                self._abandon(session, request)
            raise
        for message in messages_in(reply.json(repair=True)):
            if _answers(message, request["id"]):
                return message, len(reply.body)
        raise violation("its answer is not a JSON-RPC response with the request's `id`")

    async def tell(self, session: Session, message: Message) -> None:
        headers = {**_POST_HEADERS, **_session_headers(session)}
        reply = await self._http.read(await self._send("POST", headers, json_codec.encode(message)))
        if not 200 <= reply.status < 300:
            raise self._failure_of_status(reply)

    async def _listen(self, session: Session) -> None:
        if session.is_modern:
            await super()._listen(session)
        else:
            try:
                response = await self._get_stream(session, {})
            except Failure as failure:  # with no call to find it out, updates would just stop
                is_lost = session.has_streamed and failure.data.get("http_status") == 404
                if is_lost and self.subscriptions:
                    self._forget(session)
                raise
            session.has_streamed = True
            await self._follow(session, response, sse.Parser(self._max_reply_bytes), None, None)

    async def _send(
        self,
        verb: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        call: Call | None = None,
    ) -> Response:
        credentials = self._credentials_for(call) if self.sends_tokens else None
        for _ in range(1 + _MAX_REDIRECTS):
            url, self.is_reachable = self._url, False
            response = await self._http.open(verb, url, headers, body, credentials, call)
            self.is_reachable = True
            if not (response.status in _REDIRECTS and (moved := _redirected(url, response))):
                return response
            await response.aclose()
            self._url = moved
        raise violation("it redirects in a circle")

    async def _get_stream(self, session: Session, headers: Mapping[str, str]) -> Response:
        headers = {"accept": sse.CONTENT_TYPE, **_session_headers(session), **headers}
        response = await self._send("GET", headers)
        if not is_stream(response):
            raise self._failure_of_status(await self._http.read(response))
        return response

    async def _await_answer(
        self,
        session: Session,
        response: Response | None,
        request_id: int,
        call: Call | None,
    ) -> Answer:
        """A legacy server that numbers its events may hang up, to be asked for the rest."""
        last_id, retry_ms, failed = "", _RESUME_AFTER_MS, 0
        while True:
            parser = sse.Parser(self._max_reply_bytes)
            if response and (
                answer := await self._follow(session, response, parser, request_id, call)
            ):
                return answer
            last_id, retry_ms = parser.last_id or last_id, parser.retry_ms or retry_ms
            failed = 0 if response else failed + 1
            can_resume = last_id and last_id.isprintable() and not session.is_modern
            if not can_resume or failed >= _MAX_FAILED_RESUMPTIONS:
                raise connection_failure(EOFError(), answered=True)
            await asyncio.sleep(max(retry_ms, _MIN_RESUME_AFTER_MS) / 1000)
            try:
                response = await self._get_stream(session, {mcp.LAST_EVENT_HEADER: last_id})
            except Failure:  # it says nothing on whether the call has run
                response = None

    async def _follow(
        self,
        session: Session,
        response: Response,
        parser: sse.Parser,
        request_id: int | None,
        call: Call | None,
    ) -> Answer | None:
        """Reads an event stream up to the request's answer. None if it ends before that."""
        try:
            with self._http.reading() as room:
                async for chunk in response.content:
                    for message, size in messages_of(await room.events(parser, chunk)):
                        if "method" in message:
                            await react(
                                self, session, message, call.progress if call else None, call
                            )
                        elif request_id and _answers(message, request_id):
                            self.spawn(briefly(_finish(response)))
                            return message, size
        except TRANSPORT_ERRORS:
            pass
        except BaseException as error:
            await response.aclose()
            if isinstance(error, json_codec.JsonError | sse.EventTooLargeError):
                raise violation(f"its answer was refused: {error}") from None
            raise
        await response.aclose()
        return None

    async def _has_lost(self, session: Session, request: Message, reply: HttpReply) -> bool:
        """True only for answers that no tool can cause, since the request is then sent again."""
        body = reply.json_object()
        if session.is_modern:
            code = members(body, "error").get("code")
            return reply.status == 400 and code == mcp.UNSUPPORTED_VERSION
        if not (session.id and session.version) or reply.status not in (400, 404):
            return False
        is_plain_404 = reply.status == 404 and id_of(body) != request["id"]
        if is_plain_404 or request["method"] == session.listing:
            return True
        # Many servers answer 400, and a 404 that names the request may be its tool's error. The
        # fault lies with the session, and not this request, if a harmless one fares no better.
        try:
            await self.request(session.listing, {}, only_in=session)
        except Failure as failure:
            return isinstance(failure, SessionLostError)
        return False

    def _failure_of_status(self, reply: HttpReply, request_id: int | None = None) -> Failure:
        body = reply.json_object()
        error = members(body, "error") if body.get("jsonrpc") == "2.0" else {}
        # A 500 that names no request comes from the server's plumbing, and not from a tool.
        is_tools_own = reply.status == 500 and request_id and body.get("id") == request_id
        if error and (is_tools_own or (400 <= reply.status < 500 and reply.status not in _OUTAGES)):
            return self._failure(error, reply.status)
        return errors.service_failure(reply, self._http.credentials.redactor)


def _answers(message: Message, request_id: int) -> bool:
    """A server that could not read a request cannot name it in its error."""
    is_bare_error = message.get("error") is not None and "jsonrpc" in message
    return is_answer(message) and (id_of(message) == request_id or is_bare_error)


def messages_of(events: list[sse.Event]) -> Iterator[Answer]:
    """A heartbeat gives none, whatever its form. Raises JsonError for a broken message."""
    for event in events:
        try:
            sent = json_codec.decode(event.data, repair=True) if event.name == "message" else []
        except json_codec.JsonError:
            if b'"jsonrpc"' in event.data:
                raise
        else:
            yield from ((message, len(event.data)) for message in messages_in(sent))


def _redirected(url: str, response: Response) -> str | None:
    """Where to send the same request again. That is never another origin."""
    try:
        old, new = urlsplit(url), urlsplit(urljoin(url, response.headers.get("location", "")))
    except ValueError:
        return None
    # A server behind a proxy names the wrong scheme or host, though it only wants a final slash.
    is_slash = new.path != old.path and new.path.rstrip("/") == old.path.rstrip("/")
    is_same_origin = (new.scheme, new.netloc) == (old.scheme, old.netloc)
    keeps_request = response.status in (307, 308)
    if (is_slash and response.status != 303) or (is_same_origin and keeps_request):
        return old._replace(path=new.path, query=new.query or old.query).geturl()
    return None


def _session_headers(session: Session) -> dict[str, str]:
    headers = {mcp.VERSION_HEADER: session.version} if session.version else {}
    if session.id:
        headers[mcp.SESSION_HEADER] = session.id
    return headers


async def _finish(response: Response) -> None:
    """An HTTP/1.1 connection can be used again only if its stream was read to the end."""
    try:
        async for _ in response.content:
            pass
    except TRANSPORT_ERRORS:
        pass
    finally:
        await response.aclose()
