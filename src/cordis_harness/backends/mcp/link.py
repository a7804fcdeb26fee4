"""The client's side of an MCP conversation, whatever carries it."""

import asyncio
import contextlib
import functools
import itertools
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from cordis_harness.backends.loose import members
from cordis_harness.backends.mcp import elicitation
from cordis_harness.backends.mcp.messages import Answer, Message, Session, SessionLostError
from cordis_harness.backends.mcp.results import refusal_of
from cordis_harness.backends.mcp.subscriptions import Subscriptions
from cordis_harness.core.call import Call
from cordis_harness.core.credentials import Account, Credentials
from cordis_harness.core.failure import Blame, Failure, violation
from cordis_protocol import __version__, mcp, mcp_features
from cordis_runtime import tasks

_CLIENT = {"name": "cordis", "version": __version__}
_CANCELLABLE = (*mcp.NAMED_BY, mcp.LISTEN)
_LEGACY_SERVERS = (*mcp.LEGACY, "2024-10-07")  # the first SDKs' servers name that draft
_COURTESY_S = 2
_FIRST_PING_S = 1


class Link(ABC):
    """A connection to an MCP server. The handshake comes on first use, and after a loss."""

    handshake_timeout_s: float
    credentials: Credentials
    is_reachable = True  # false while no request gets as far as the server
    is_common = False  # it serves every caller, on the ground that the server keeps no state
    sends_tokens = False  # its plugin has `credentials`
    account: Account | None = None  # whose token goes with a request that is no call's
    era: str | None = None  # the one to speak, if the server has both
    follows: "Link | None" = None  # one that has found out how to speak to the server

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.session: Session | None = None
        self.on_doubt: Callable[[], None] = lambda: None  # it may have gone, or news been missed
        self.on_notice: Callable[[str, Message], None] = lambda method, params: None
        # A legacy session declares these for all its callers, and some tools are listed only then.
        self.elicitation_modes: tuple[str, ...] = mcp.ELICITATION_MODES
        self.subscriptions = Subscriptions(self._stay_subscribed, self.spawn)
        self.calls = elicitation.CallsInFlight()
        self.on_change = on_change
        self._is_closed = False
        self._ids = itertools.count(1)
        self._opening: asyncio.Task[Session | Failure] | None = None
        self._listening: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()

    @abstractmethod
    async def check(self, timeout_s: float) -> None:
        """Raises Failure unless the server is there."""

    @abstractmethod
    async def _open(self) -> Session: ...

    @abstractmethod
    async def _exchange(
        self,
        session: Session,
        request: Message,
        headers: Mapping[str, str] | None,
        call: Call | None,
    ) -> Answer:
        """Gives the request an id, sends it, and waits for the message that answers it."""

    @abstractmethod
    async def tell(self, session: Session, message: Message) -> None:
        """Sends a message that gets no answer."""

    @property
    def keeps_state(self) -> bool:
        """Whether a remote server has given it a session."""
        return bool(self.session and self.session.id)

    @property
    def is_opening(self) -> bool:
        return bool(self._opening and not self._opening.done())

    def follow(self, other: "Link") -> None:
        # With no id used twice, a server that mixes up its sessions cannot swap their answers.
        self.follows, self._ids = other, other._ids

    async def connect(self) -> Session:
        """One handshake serves all who wait for it, and outlasts any that give up."""
        if self.session:
            return self.session
        if self._is_closed:  # a subscription may outlast it, and must start no process
            raise Failure("unavailable", "The plugin has been stopped")
        if self._opening is None or self._opening.done():
            self._opening = self.spawn(self._handshake())
        outcome = await asyncio.shield(self._opening)
        if isinstance(outcome, Failure):
            raise outcome.replace()  # a copy for each who waits
        return outcome

    async def request(
        self,
        method: str,
        params: Message,
        headers: Mapping[str, str] | None = None,
        call: Call | None = None,
        only_in: Session | None = None,
    ) -> Answer:
        """Gives the `result`. Raises Failure. If its session is lost, it goes in a new one."""
        session = only_in or self.session or await self.connect()
        if call and self.is_common and self.keeps_state:
            raise Failure("unavailable", "The MCP server has just begun to keep sessions")
        request: Message = {"jsonrpc": "2.0", "method": method, "params": params}
        if session.is_modern:
            modes = self.elicitation_modes
            if call and modes:  # the caller's own, as if it had come directly
                modes = call.dialogue.modes if call.dialogue else ()
            meta = {**params.get("_meta", {}), **_modern_meta(modes)}
            request["params"] = {**params, "_meta": meta}
        try:
            message, size = await self._exchange(session, request, headers, call)
        except SessionLostError:
            if only_in:
                raise
            self._forget(session)
            return await self.request(method, params, headers, call, await self.connect())
        result = message.get("result")
        if message.get("error") is not None:
            raise self._failure(message["error"])
        if type(result) is not dict:
            raise violation("its answer has no `result` object")
        return result, size

    async def close(self) -> None:
        await asyncio.sleep(0)  # lets the last notices start on their way
        self.session, self._is_closed = None, True
        await tasks.cancel(self._tasks)
        self._opening = self._listening = None  # their tracebacks would keep it, in a cycle

    def _credentials_for(self, call: Call | None) -> Credentials | None:
        """None stands for the operator's."""
        account = (call.account if call else self.account) if self.sends_tokens else None
        return account.credentials if account else None

    def _failure(self, error: Any, http_status: int | None = None) -> Failure:
        if members(error).get("code") == mcp.HEADER_MISMATCH:
            self.on_change()
        return refusal_of(error, http_status)

    async def _handshake(self) -> Session | Failure:
        """The session, or why there is none."""
        token_number = self.account.token_number if self.account else None
        try:
            async with asyncio.timeout(self.handshake_timeout_s):
                session = await self._open()
        except TimeoutError:
            message = f"The MCP handshake timed out after {self.handshake_timeout_s:.0f} s"
            return Failure("unavailable", message, blame=Blame.TRANSPORT)
        except Failure as failure:
            prefix = "" if failure.kind == "unavailable" else "The MCP handshake failed: "
            message = self.credentials.redactor.message(prefix + failure.message)
            wait_s, status = failure.retry_after_s, failure.data.get("http_status")
            failed = Failure("unavailable", message, blame=Blame.TRANSPORT, retry_after_s=wait_s)
            refusal = {"http_status": status, "token_number": token_number}
            return failed.replace(refusal) if status in (401, 403) else failed
        self.session = session
        if session.announced_lists:
            self.start_listening(session)
        return session

    def start_listening(self, session: Session) -> None:
        if self._listening is None:
            self._listening = self.spawn(self._keep_listening(session))

    async def _stay_subscribed(self, uri: str, accepted: asyncio.Event) -> None:
        if (await self.connect()).is_modern:
            await self.request(mcp.LISTEN, {"notifications": {"resourceSubscriptions": [uri]}})
            return
        await self.request(mcp_features.SUBSCRIBE, {"uri": uri})
        session = await self.connect()
        self.start_listening(session)
        accepted.set()
        try:
            await session.ended.wait()
        finally:
            if self.session is session:
                await briefly(self.request("resources/unsubscribe", {"uri": uri}, only_in=session))

    async def _discover(self) -> Session:
        session = Session(is_modern=True, version=mcp.MODERN, probe="server/discover")
        session.greeting, _ = await self.request("server/discover", {}, only_in=session)
        versions = session.greeting.get("supportedVersions")
        if not isinstance(versions, list) or mcp.MODERN not in versions:
            raise Failure("plugin_error", f"it does not speak the revision {mcp.MODERN}")
        return session

    async def _initialize(self) -> Session:
        session = Session(is_modern=False)
        declared = mcp.capabilities_for(self.elicitation_modes)
        hello = {"protocolVersion": mcp.LEGACY[0], "capabilities": declared, "clientInfo": _CLIENT}
        session.greeting, _ = await self.request("initialize", hello, only_in=session)
        session.version = session.greeting.get("protocolVersion")
        if session.version not in _LEGACY_SERVERS:
            raise Failure("plugin_error", f"it speaks the unknown revision {session.version!r}")
        await self.tell(session, mcp.notification("notifications/initialized", {}))
        return session

    async def _probe(self, timeout_s: float) -> None:
        """Asks for any sign of life. Some servers never answer a ping, but all list their tools."""
        session = await self.connect()
        if session.probe is None:
            try:
                async with asyncio.timeout(min(timeout_s / 2, _FIRST_PING_S)):
                    await self._expect_answer("ping")
            except (TimeoutError, Failure):
                pass
            else:
                session.probe = "ping"
                return
        await self._expect_answer(session.probe or session.listing)
        session.probe = session.probe or session.listing

    async def _expect_answer(self, method: str) -> None:
        try:
            await self.request(method, {})
        except Failure as failure:
            answered_in_mcp = failure.kind == "plugin_error" and "http_status" not in failure.data
            if not (answered_in_mcp or failure.kind == "rate_limited"):
                raise

    def _forget(self, session: Session) -> None:
        if self.session is session:
            self.session = None
            if self._listening:
                self._listening.cancel()
            self._listening = None
            session.ended.set()
            self.on_change()

    async def _keep_listening(self, session: Session) -> None:
        """Only hastens news: the tools are listed from time to time anyway."""
        backoff = tasks.Backoff(first_s=0.5, max_s=300, stable_s=30)
        while True:
            started = time.monotonic()
            try:
                await self._listen(session)
            except Failure as failure:
                if failure.blame is Blame.REQUEST:
                    return
            self.on_doubt()
            wait_s = backoff.after(time.monotonic() - started)
            await asyncio.sleep(wait_s * random.uniform(0.8, 1.2))

    async def _listen(self, session: Session) -> None:
        if session.is_modern:
            wanted = {f"{name}ListChanged": True for name in session.announced_lists}
            await self.request(mcp.LISTEN, {"notifications": wanted}, only_in=session)

    def _abandon(self, session: Session, request: Message) -> None:
        if request["method"] in _CANCELLABLE and self.session is session:
            notice = mcp.notification("notifications/cancelled", {"requestId": request["id"]})
            self.spawn(briefly(self.tell(session, notice)))

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = tasks.spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


@functools.cache
def _modern_meta(modes: tuple[str, ...]) -> Message:
    return {
        mcp.META_VERSION: mcp.MODERN,
        mcp.META_CLIENT_CAPABILITIES: mcp.capabilities_for(modes),
        mcp.META_CLIENT_INFO: _CLIENT,
    }


async def briefly(courtesy: Coroutine[Any, Any, object]) -> None:
    """For what the server is owed but no caller waits for."""
    with contextlib.suppress(Failure, TimeoutError):
        async with asyncio.timeout(_COURTESY_S):
            await courtesy
