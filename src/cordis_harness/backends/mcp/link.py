"""The client's side of an MCP conversation, whatever carries it."""

import asyncio
import contextlib
import functools
import itertools
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

from cordis_harness.backends.loose import items_of, members
from cordis_harness.backends.mcp import elicitation
from cordis_harness.backends.mcp.results import refusal_of
from cordis_harness.backends.mcp.subscriptions import Subscriptions
from cordis_harness.core import content
from cordis_harness.core.call import Call, Progress
from cordis_harness.core.credentials import Account, Credentials
from cordis_harness.core.dialogue import Dialogue
from cordis_harness.core.failure import Blame, Delivery, Failure, violation
from cordis_protocol import __version__, mcp, mcp_features, rpc
from cordis_protocol.names import shorten
from cordis_runtime import tasks

Message = dict[str, Any]
Answer = tuple[Message, int]  # with its size in bytes

CALL = "tools/call"
LIST = "tools/list"
_CLIENT = {"name": "cordis", "version": __version__}
_CANCELLABLE = (*mcp.NAMED_BY, mcp.LISTEN)
_RELAYED_NOTICES = (
    mcp_features.RESOURCES_CHANGED,
    mcp_features.PROMPTS_CHANGED,
    mcp_features.UPDATED,
    mcp.ELICITED,
)
_LEGACY_SERVERS = (*mcp.LEGACY, "2024-10-07")  # the first SDKs' servers name that draft
_COURTESY_S = 2
_FIRST_PING_S = 1
_FIRST_ROUND_PAUSE_S, _MAX_ROUND_PAUSE_S = 0.05, 1


@dataclass(eq=False)
class Session:
    """What a handshake settled. The modern era keeps no state, but its version is found once."""

    is_modern: bool
    version: str | None = None
    id: str | None = None  # given by a legacy HTTP server
    greeting: Message = field(default_factory=dict)  # the server's answer to the handshake
    probe: str | None = None  # the method that shows it to be alive, once that is known
    has_streamed: bool = False  # so a 404 for its stream is no sign that the server has none
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def announced_lists(self) -> list[str]:
        """Those whose changes it tells of."""
        declared = members(self.greeting, "capabilities")
        lists = ("tools", "prompts", "resources")
        return [name for name in lists if members(declared, name).get("listChanged") is True]

    @property
    def listing(self) -> str:
        """A harmless request that it serves."""
        declared = members(self.greeting, "capabilities")
        served = (name for name in ("tools", "prompts", "resources") if name in declared)
        return f"{next(served, 'tools')}/list"


class SessionLostError(Failure):
    """The request was turned away unread, so it may be sent again after a new handshake."""

    def __init__(self) -> None:
        super().__init__("unavailable", "The MCP server dropped its session", blame=Blame.TRANSPORT)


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
        self.subscriptions = Subscriptions(self._stay_subscribed, self._spawn)
        self._calls = elicitation.CallsInFlight()
        self._unasked: set[int] = set()  # of those: a question found no one to answer it
        self._on_change = on_change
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
    async def _tell(self, session: Session, message: Message) -> None:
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
            self._opening = self._spawn(self._handshake())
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
    ) -> Answer:
        """Gives the `result`. Raises Failure."""
        session = self.session or await self.connect()
        try:
            return await self._ask(session, method, params, headers, call)
        except SessionLostError:
            self._forget(session)
        return await self._ask(await self.connect(), method, params, headers, call)

    async def complete(
        self, method: str, params: Message, headers: Mapping[str, str] | None, call: Call
    ) -> Answer:
        """As `request`, for one that may lead to questions. The caller bounds it."""
        key, dialogue = id(call), call.dialogue
        self._calls[key] = call
        try:
            if dialogue:
                params = await self._with_answers(params, dialogue)
            result, size = await self.request(method, params, headers, call)
            if result.get("resultType", "complete") != "complete":
                result, size = await self._finish(method, params, headers, call, result)
        except Failure as failure:
            if key in self._unasked and failure.kind == "plugin_error":
                raise elicitation.cannot_ask(failure.message, delivery=failure.delivery) from None
            raise elicitation.from_error(failure, call.dialogue) from None
        except asyncio.CancelledError:
            self._calls.note_cancelled(call)
            raise
        else:
            if key in self._unasked and result.get("isError"):
                blocks = [b for b in map(members, items_of(result.get("content"))) if "type" in b]
                raise elicitation.cannot_ask(content.text_in(blocks))
            return result, size
        finally:
            self._calls.pop(key, None)
            self._unasked.discard(key)

    async def close(self) -> None:
        await asyncio.sleep(0)  # lets the last notices start on their way
        self.session, self._is_closed = None, True
        await tasks.cancel(self._tasks)
        self._opening = self._listening = None  # their tracebacks would keep it, in a cycle

    async def _with_answers(self, params: Message, dialogue: Dialogue) -> Message:
        session = await self.connect()
        if not session.is_modern:
            self._start_listening(session)  # some servers ask on that stream
            return params
        round_ = {"inputResponses": dialogue.responses, "requestState": dialogue.state}
        return params | {name: value for name, value in round_.items() if value is not None}

    async def _finish(
        self,
        method: str,
        params: Message,
        headers: Mapping[str, str] | None,
        call: Call,
        result: Message,
    ) -> Answer:
        """Goes through the rounds in which a server wants nothing but its state back."""
        size, pause_s = 0, _FIRST_ROUND_PAUSE_S
        params = {name: value for name, value in params.items() if name != "inputResponses"}
        while (kind := result.get("resultType") or "complete") != "complete":
            state = result.get("requestState")
            if kind != "input_required":
                raise violation(f"its answer has the unknown `resultType` {kind!r}")
            if result.get("inputRequests") or type(state) is not str:
                raise elicitation.from_input_requests(result, call.dialogue)
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 2, _MAX_ROUND_PAUSE_S)
            try:
                again = {**params, "requestState": state}
                result, size = await self.request(method, again, headers, call)
            except Failure as failure:  # the earlier rounds have run, whatever became of this one
                raise failure.replace(delivery=Delivery.UNKNOWN) from None
        return result, size

    async def _ask(
        self,
        session: Session,
        method: str,
        params: Message,
        headers: Mapping[str, str] | None = None,
        call: Call | None = None,
    ) -> Answer:
        if call and self.is_common and self.keeps_state:
            raise Failure("unavailable", "The MCP server has just begun to keep sessions")
        if session.is_modern:
            modes = self.elicitation_modes
            if call and modes:  # the caller's own, as if it had come directly
                modes = call.dialogue.modes if call.dialogue else ()
            params = {**params, "_meta": {**params.get("_meta", {}), **_modern_meta(modes)}}
        request = {"jsonrpc": "2.0", "method": method, "params": params}
        message, size = await self._exchange(session, request, headers, call)
        result = message.get("result")
        if message.get("error") is not None:
            raise self._failure(message["error"])
        if type(result) is not dict:
            raise violation("its answer has no `result` object")
        return result, size

    def _credentials_for(self, call: Call | None) -> Credentials | None:
        """None stands for the operator's."""
        account = (call.account if call else self.account) if self.sends_tokens else None
        return account.credentials if account else None

    def _failure(self, error: Any, http_status: int | None = None) -> Failure:
        if members(error).get("code") == mcp.HEADER_MISMATCH:
            self._on_change()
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
            self._start_listening(session)
        return session

    def _start_listening(self, session: Session) -> None:
        if self._listening is None:
            self._listening = self._spawn(self._keep_listening(session))

    async def _stay_subscribed(self, uri: str, accepted: asyncio.Event) -> None:
        if (await self.connect()).is_modern:
            await self.request(mcp.LISTEN, {"notifications": {"resourceSubscriptions": [uri]}})
            return
        await self.request(mcp_features.SUBSCRIBE, {"uri": uri})
        session = await self.connect()
        self._start_listening(session)
        accepted.set()
        try:
            await session.ended.wait()
        finally:
            if self.session is session:
                await briefly(self._ask(session, "resources/unsubscribe", {"uri": uri}))

    async def _discover(self) -> Session:
        session = Session(is_modern=True, version=mcp.MODERN, probe="server/discover")
        session.greeting, _ = await self._ask(session, "server/discover", {})
        versions = session.greeting.get("supportedVersions")
        if not isinstance(versions, list) or mcp.MODERN not in versions:
            raise Failure("plugin_error", f"it does not speak the revision {mcp.MODERN}")
        return session

    async def _initialize(self) -> Session:
        session = Session(is_modern=False)
        declared = mcp.capabilities_for(self.elicitation_modes)
        hello = {"protocolVersion": mcp.LEGACY[0], "capabilities": declared, "clientInfo": _CLIENT}
        session.greeting, _ = await self._ask(session, "initialize", hello)
        session.version = session.greeting.get("protocolVersion")
        if session.version not in _LEGACY_SERVERS:
            raise Failure("plugin_error", f"it speaks the unknown revision {session.version!r}")
        await self._tell(session, mcp.notification("notifications/initialized", {}))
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
            self._on_change()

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
            await self._ask(session, mcp.LISTEN, {"notifications": wanted})

    async def _react(
        self,
        session: Session,
        message: Message,
        progress: Progress | None,
        call: Call | None = None,
    ) -> None:
        """To a notification or a request from the server. `call`: the one whose stream it is on."""
        method = message["method"]
        if "id" in message:
            if method == mcp.ELICIT and (answer := self._pass_on(members(message, "params"), call)):
                self._spawn(self._reply_later(session, message, answer))
            else:
                await self._reply(session, message, {} if method == "ping" else None)
        elif method in _RELAYED_NOTICES:
            self.on_notice(method, members(message, "params"))
        elif method == mcp.ACKNOWLEDGED:
            honoured = members(message, "params", "notifications")
            for uri in items_of(honoured.get("resourceSubscriptions")):
                self.subscriptions.acknowledge(str(uri))
        elif method == mcp.LIST_CHANGED:
            self._on_change()
        elif method == "notifications/progress" and progress:
            told = members(message, "params")
            report = {
                k: told[k] for k in ("progress", "total") if type(told.get(k)) in (int, float)
            }
            if isinstance(told.get("message"), str):
                report["message"] = self.credentials.redactor.message(told["message"])
            if "progress" in report:
                progress(report)

    def _pass_on(
        self, question: Message, call: Call | None
    ) -> asyncio.Future[Message | None] | None:
        """The user's answer to come, if there is a user to ask."""
        calls = [call] if call else self._calls.origins()
        if open_call := elicitation.open_call_for(question, calls):
            return open_call.ask(question)
        self._unasked.update(id(one) for one in calls[:1] if id(one) in self._calls)
        return None

    async def _reply_later(
        self, session: Session, request: Message, answer: asyncio.Future[Message | None]
    ) -> None:
        result = await answer or {"action": "cancel"}
        if self.session is session:  # another process may use the same id for something else
            await self._reply(session, request, result)

    async def _reply(self, session: Session, request: Message, result: Message | None) -> None:
        """With no result, it is refused as by a client that lacks the capability."""
        said = f"This client does not support {shorten(str(request['method']))}"
        refusal = {"error": {"code": rpc.METHOD_NOT_FOUND, "message": said}}
        outcome = refusal if result is None else {"result": result}
        with contextlib.suppress(Failure):  # it says nothing about the call in progress
            await self._tell(session, {"jsonrpc": "2.0", "id": request["id"], **outcome})

    def _abandon(self, session: Session, request: Message) -> None:
        if request["method"] in _CANCELLABLE and self.session is session:
            notice = mcp.notification("notifications/cancelled", {"requestId": request["id"]})
            self._spawn(briefly(self._tell(session, notice)))

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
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


def is_answer(message: Message) -> bool:
    """Servers also send heartbeats and logs, some of them JSON with an `id`."""
    return "method" not in message and ("result" in message or "error" in message)


def id_of(answer: Message) -> int | None:
    """Some servers give a number back as text."""
    given = answer.get("id")
    if type(given) is str and given.isdecimal() and len(given) < 20:
        return int(given)
    return given if type(given) is int else None


def messages_in(sent: Any) -> list[Message]:
    """2025-03-26 allows several in a batch."""
    return list(map(members, sent if type(sent) is list else [sent]))


def identify(request: Message, request_id: int, progress: Progress | None) -> None:
    request["id"] = request_id
    if progress:
        request["params"]["_meta"][mcp.META_PROGRESS_TOKEN] = request_id


async def briefly(courtesy: Coroutine[Any, Any, object]) -> None:
    """For what the server is owed but no caller waits for."""
    with contextlib.suppress(Failure, TimeoutError):
        async with asyncio.timeout(_COURTESY_S):
            await courtesy
