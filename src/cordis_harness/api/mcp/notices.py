"""Streams of notices: that a list has changed, or a resource that the client subscribed to."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from granian.rsgi import RSGIProtocolClosed

from cordis_harness.api.approval_tool import ApprovalTool
from cordis_harness.api.front import FrontDoor
from cordis_harness.api.mcp import messages
from cordis_harness.api.mcp.directory import Directory
from cordis_harness.api.mcp.exchange import Exchange, feature, principal_of
from cordis_harness.api.mcp.sessions import Session
from cordis_harness.api.mcp.streams import event
from cordis_harness.auth.access import Access
from cordis_harness.backends.loose import text_of
from cordis_harness.core.call import Call, CallRequest
from cordis_harness.core.events import CatalogChanged, Events, ServerNotice
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller, Identity, Principal
from cordis_harness.core.target import Dispatch
from cordis_harness.toolset.selection import EVERYTHING, Selection, of_query
from cordis_harness.toolset.tools import Toolset
from cordis_protocol import mcp, sse
from cordis_protocol.mcp_features import (
    PROMPTS,
    PROMPTS_CHANGED,
    RESOURCES,
    RESOURCES_CHANGED,
    SUBSCRIBE,
    UPDATED,
)
from cordis_runtime import tasks
from cordis_runtime.http import Request, Response

MAX_SUBSCRIPTIONS, _MAX_OF_A_CALLER = 100, 1000
_KEEP_ALIVE_S = 15
_WITHOUT_A_STREAM_S = 120  # then a legacy session's subscriptions end
_MAX_PENDING = 1000
_MAX_URLS = 10_000
_FILTERS = {
    "toolsListChanged": mcp.LIST_CHANGED,
    "promptsListChanged": PROMPTS_CHANGED,
    "resourcesListChanged": RESOURCES_CHANGED,
}
# What a key must be allowed of a plugin to get each of its notices.
_NEEDS = {PROMPTS_CHANGED: PROMPTS, RESOURCES_CHANGED: RESOURCES, UPDATED: RESOURCES}


@dataclass(eq=False)
class _Watch:
    """A subscription. `prefix` turns the server's URIs into the client's."""

    plugin: str
    uri: str
    prefix: str
    request: CallRequest
    keeping: asyncio.Task[None] | None = None

    def covers(self, uri: str) -> bool:
        return uri == self.uri or uri.startswith(self.uri.removesuffix("/") + "/")


@dataclass(eq=False)
class _Listener:
    """A modern client's `subscriptions/listen`, or a legacy client's session."""

    caller: Caller
    principal: Principal
    lists: Collection[str]  # the notices of lists that it wants
    session: Session | None = None
    selection: Selection = EVERYTHING
    # By user and the client's URI, as one session may speak for several users.
    watches: dict[tuple[Identity, str], _Watch] = field(default_factory=dict)
    # Plugin, method and params. Equal ones merge, so a slow reader holds little.
    pending: dict[tuple[str, str, tuple[tuple[str, str], ...]], None] = field(default_factory=dict)
    waker: asyncio.Event = field(default_factory=asyncio.Event)
    streams: int = 0
    expiry: asyncio.TimerHandle | None = None

    def tell(self, plugin: str, method: str, **params: str) -> None:
        if len(self.pending) < _MAX_PENDING:
            self.pending[plugin, method, tuple(params.items())] = None
        self.waker.set()


class Notices:
    """Open streams may take a quarter of the gateway's requests, and one caller's half of that."""

    def __init__(
        self,
        toolset: Toolset,
        approval: ApprovalTool,
        directory: Directory,
        dispatch: Dispatch,
        events: Events,
        front: FrontDoor,
        stopping: asyncio.Event,
    ) -> None:
        self._approval = approval
        self._toolset, self._directory, self._dispatch = toolset, directory, dispatch
        self._front = front
        self._stopping = stopping
        self._open: Counter[str] = Counter()
        self._listeners: set[_Listener] = set()
        self._of_session: dict[Session, _Listener] = {}
        # By plugin and `elicitationId`, which each user's process may count from 1.
        self._urls: dict[tuple[str, str, Session, Identity], Principal] = {}
        self._stopper: asyncio.Task[Any] | None = None
        events.subscribe(CatalogChanged, self._wake)
        events.subscribe(ServerNotice, self._on_notice)

    async def serve_legacy(self, request: Request, caller: Caller, session: Session | None) -> None:
        """Until the client leaves, loses its access, or the gateway stops. Raises Failure."""
        principal = principal_of(request, caller, {})
        self._require_room(caller)
        listener = self._listener(caller, principal, _FILTERS.values(), session)
        listener.principal = principal

        async def first() -> bytes:
            return sse.KEEP_ALIVE

        await self._serve(request, listener, first, {}, sse.KEEP_ALIVE)

    async def serve_modern(self, exchange: Exchange) -> Response | None:
        """As `serve_legacy`, for `subscriptions/listen`."""
        message = exchange.message
        wanted = message.params.get("notifications")
        if not isinstance(wanted, dict):
            raise messages.bad_params("`notifications` must be an object")
        if wanted.get("taskIds") and not message.takes_tasks:
            return messages.needs_tasks(message)
        uris = wanted.get("resourceSubscriptions") or []
        if type(uris) is not list or not all(type(uri) is str for uri in uris):
            raise messages.bad_params("`resourceSubscriptions` must be a list of URIs")
        if len(uris) > MAX_SUBSCRIPTIONS:
            raise messages.bad_params(f"A stream has at most {MAX_SUBSCRIPTIONS} subscriptions")
        honoured: dict[str, Any] = {name: True for name in _FILTERS if wanted.get(name) is True}
        self._require_room(exchange.caller)
        lists = [_FILTERS[name] for name in honoured]
        listener = self._listener(exchange.caller, exchange.principal, lists, None)
        tag = {"_meta": {mcp.META_SUBSCRIPTION: message.id}}

        async def watch(uri: str) -> None:
            with contextlib.suppress(Failure):  # the acknowledgement then leaves it out
                if found := await self._directory.find_resource(exchange, uri):
                    await self._watch(listener, exchange, uri, *found)

        async def first() -> bytes:
            await tasks.gather(map(watch, dict.fromkeys(uris)))
            if watched := {uri for _, uri in listener.watches}:
                honoured["resourceSubscriptions"] = [uri for uri in uris if uri in watched]
            return event(mcp.ACKNOWLEDGED, tag | {"notifications": honoured})

        last = sse.encode(message.result({"_meta": dict(tag["_meta"])}))
        await self._serve(exchange.request, listener, first, tag, last)
        return None

    async def subscribe(
        self, exchange: Exchange, session: Session, uri: str, plugin: str, own: str
    ) -> Failure | None:
        """For a legacy client. Gives the failure of the call, and raises any from before it."""
        listener = self._listener(exchange.caller, exchange.principal, _FILTERS.values(), session)
        try:
            return await self._watch(listener, exchange, uri, plugin, own)
        finally:
            self._end_if_unused(listener)

    def unsubscribe(self, exchange: Exchange, session: Session, uri: str) -> None:
        if listener := self._of_session.get(session):
            _unwatch(listener, (exchange.principal.identity, uri))
            self._end_if_unused(listener)

    def end_session(self, session: Session) -> None:
        if listener := self._of_session.get(session):
            self._end(listener)

    def expect_url(self, exchange: Exchange, plugin: str, elicitation_id: str) -> None:
        """Only the client that was sent to a URL hears that the user is done there."""
        if exchange.session:
            principal = exchange.principal
            self._urls[plugin, elicitation_id, exchange.session, principal.identity] = principal
        if len(self._urls) > _MAX_URLS:
            del self._urls[next(iter(self._urls))]

    def _require_room(self, caller: Caller) -> None:
        most = max(2, self._front.admission.max_requests // 4)
        if self._open.total() >= most or self._open[caller.name] >= most // 2:
            raise Failure("overloaded", "Too many streams of notices are open", retry_after_s=30)

    def _listener(
        self, caller: Caller, principal: Principal, lists: Collection[str], session: Session | None
    ) -> _Listener:
        if self._stopper is None:
            self._stopper = tasks.spawn(self._stopping.wait())
            self._stopper.add_done_callback(self._on_stop)
        listener = self._of_session.get(session) if session else None
        listener = listener or _Listener(caller, principal, lists, session)
        listener.caller = caller
        self._listeners.add(listener)
        if session:
            self._of_session[session] = listener
        return listener

    async def _serve(
        self,
        request: Request,
        listener: _Listener,
        first: Callable[[], Awaitable[bytes]],
        tag: dict[str, Any],
        last: bytes,
    ) -> None:
        name = listener.caller.name
        self._open[name] += 1
        listener.streams += 1
        try:
            listener.selection = of_query(request.scope.query_string)
            seen = await self._versions(listener)
            opening = await first()
            send = request.stream(sse.HEADERS)
            with contextlib.suppress(RSGIProtocolClosed):
                await send(opening)
                while await self._wait(request, listener):
                    before, seen = seen, await self._versions(listener)
                    news = dict.fromkeys((m, ()) for m in listener.lists if seen[m] != before[m])
                    told = [*news, *(one for one in self._take(listener) if one not in news)]
                    events = [event(method, tag | dict(params)) for method, params in told]
                    await send(b"".join(events) or sse.KEEP_ALIVE)
                self._end(listener)
                await send(last)
        finally:
            self._open -= Counter([name])
            listener.streams -= 1
            self._end_if_unused(listener)

    async def _wait(self, request: Request, listener: _Listener) -> bool:
        """False when the stream is to end."""
        if not self._stopping.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_ALIVE_S):
                    await listener.waker.wait()
        listener.waker.clear()
        if self._stopping.is_set():
            return False
        try:  # a reload may have changed what the key allows, or removed it
            listener.caller = await self._front.gate.authenticate(request, Access.CALL)
        except Failure:
            return False
        return True

    async def _versions(self, listener: _Listener) -> dict[str, object]:
        """For each list, a value that changes when the catalog changes it for this caller."""
        caller, selection, serving = listener.caller, listener.selection, self._directory.serving
        return {
            mcp.LIST_CHANGED: (
                await self._toolset.digest(caller, selection),
                self._approval.is_listed(caller, selection),
            ),
            PROMPTS_CHANGED: set(serving(PROMPTS, caller, selection)),
            RESOURCES_CHANGED: set(serving(RESOURCES, caller, selection)),
        }

    def _take(self, listener: _Listener) -> dict[tuple[str, Any], None]:
        pending, listener.pending = listener.pending, {}
        return dict.fromkeys(
            (method, params)
            for plugin, method, params in pending
            if method not in _NEEDS
            or plugin
            in self._directory.serving(_NEEDS[method], listener.caller, listener.selection)
        )

    def _on_notice(self, notice: ServerNotice) -> None:
        plugin, method = notice.plugin, notice.method
        if method == mcp.ELICITED:
            own_id = text_of(notice.params.get("elicitationId"))
            for key in [key for key in self._urls if key[:2] == (plugin, own_id)]:
                if notice.is_for(self._urls[key]) and (waiting := self._of_session.get(key[2])):
                    del self._urls[key]
                    waiting.tell(plugin, method, elicitationId=own_id)
            return
        uri = text_of(notice.params.get("uri"))
        for listener in self._listeners:
            if method in listener.lists and notice.is_for(listener.principal):
                listener.tell(plugin, method)
            for watch in listener.watches.values() if method == UPDATED else ():
                is_its = watch.plugin == plugin and watch.covers(uri)
                if is_its and notice.is_for(watch.request.principal):
                    listener.tell(plugin, method, uri=watch.prefix + uri)

    async def _watch(
        self, listener: _Listener, exchange: Exchange, uri: str, plugin: str, own: str
    ) -> Failure | None:
        if plugin not in self._directory.serving(SUBSCRIBE, exchange.caller, exchange.selection):
            raise messages.bad_params("The server of this resource does not tell of its changes")
        key = (exchange.principal.identity, uri)
        _unwatch(listener, key)
        name = exchange.caller.name
        held = sum(len(other.watches) for other in self._listeners if other.caller.name == name)
        if len(listener.watches) >= MAX_SUBSCRIPTIONS or held >= _MAX_OF_A_CALLER:
            raise Failure("overloaded", "Too many subscriptions are open", status=200)
        call = exchange.new_call(feature(plugin, SUBSCRIBE), {"uri": own})
        watch = listener.watches[key] = _Watch(plugin, own, uri.removesuffix(own), call.request)
        ended = call.unsubscribed = asyncio.Event()
        try:
            result = (await self._dispatch.call(call)).result
            if not isinstance(result, Failure) and listener.watches.get(key) is watch:
                watch.keeping = tasks.spawn(self._keep(listener, watch, ended))
                watch.keeping.add_done_callback(lambda _: ended.set())
            return result if isinstance(result, Failure) else None
        finally:
            if watch.keeping is None:
                ended.set()
                if listener.watches.get(key) is watch:
                    del listener.watches[key]

    async def _keep(self, listener: _Listener, watch: _Watch, ended: asyncio.Event) -> None:
        """Subscribes again whenever the server or its session has been replaced."""
        backoff = tasks.Backoff(first_s=0.2, max_s=60)
        try:
            while True:
                since = time.monotonic()
                await ended.wait()
                await asyncio.sleep(backoff.after(time.monotonic() - since))
                call = Call(watch.request, listener.caller, time.monotonic())
                ended = call.unsubscribed = asyncio.Event()
                if isinstance((await self._dispatch.call(call)).result, Failure):
                    ended.set()
                else:  # it may have changed meanwhile
                    listener.tell(watch.plugin, UPDATED, uri=watch.prefix + watch.uri)
        finally:
            ended.set()

    def _end_if_unused(self, listener: _Listener) -> None:
        if listener.expiry:
            listener.expiry.cancel()
        if listener.streams:
            return
        if listener.session and listener.watches:  # its stream may come, or come back

            def expire() -> None:
                if not listener.streams:
                    self._end(listener)

            listener.expiry = asyncio.get_running_loop().call_later(_WITHOUT_A_STREAM_S, expire)
        else:
            self._end(listener)

    def _end(self, listener: _Listener) -> None:
        for key in list(listener.watches):
            _unwatch(listener, key)
        self._listeners.discard(listener)
        if listener.session and self._of_session.get(listener.session) is listener:
            del self._of_session[listener.session]

    def _wake(self, _: object) -> None:
        for listener in self._listeners:
            listener.waker.set()

    def _on_stop(self, _: object) -> None:
        for listener in list(self._listeners):
            listener.waker.set()
            self._end(listener)


def _unwatch(listener: _Listener, key: tuple[Identity, str]) -> None:
    watch = listener.watches.pop(key, None)
    if watch and watch.keeping:
        watch.keeping.cancel()
