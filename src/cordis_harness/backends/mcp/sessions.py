"""The links of one MCP backend, and whose each is. State never crosses principals."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from cordis_harness.backends.accounts import token_refused
from cordis_harness.backends.mcp.link import Link
from cordis_harness.backends.mcp.messages import Session
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.core import content
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.credentials import Account
from cordis_harness.core.failure import Blame, Failure
from cordis_harness.core.principal import Identity, Principal
from cordis_protocol.findings import ConfigError
from cordis_runtime import tasks

log = logging.getLogger("cordis.catalog")

T = TypeVar("T")

MAX_PROCESSES, MAX_HTTP_SESSIONS = 16, 256
IDLE_MS = 30 * 60_000
RESTARTED_META = "cordis/session_restarted"
_RESTARTED = (
    "Note from the gateway: your earlier session with this server has ended, and this call ran in "
    "a new one. What the old one held, such as a login or open pages, is gone."
)
_MAX_REMEMBERED = 50_000
_START_GRACE_S = 30
_MAX_START_S = 3600
_WARN_EVERY_S = 600


@dataclass(eq=False, slots=True)
class _Seat:
    """A principal's place among the `max_sessions`. Its link is never another's."""

    identity: Identity
    link: Link
    waits_for: tuple[asyncio.Task[None], ...]  # the links that must close before its own opens
    token_number: int = 0  # of its account, when it was made
    holders: int = 0
    used_at: float = 0
    written_in: Session | None = None  # where it last called a tool that may keep state
    watching: asyncio.Task[None] | None = None

    @property
    def is_live(self) -> bool:
        return bool(self.holders or self.link.session or self.link.is_opening)

    def tell_of_loss(self, outcome: T, writes: bool | None) -> T:
        """Adds a notice to a tool's first answer after the user's state was lost."""
        session = self.link.session
        if self.written_in is session or session is None or writes is None:
            return outcome
        is_lost = self.written_in is not None
        if is_lost and isinstance(outcome, Failure) and outcome.blame is not Blame.REQUEST:
            return outcome  # a retry or a fallback may take its place
        self.written_in = session if writes else None
        return cast(T, _with_notice(cast(Any, outcome))) if is_lost else outcome


class Sessions:
    """`own` is the gateway's link. It serves calls too where there is no state to keep apart.

    A process is costly, so the gateway hands its own to the first user, and starts another only
    when no user has one; unless each user's is started with that user's token. `inspect` is run
    on each user's process after its health check.
    """

    def __init__(
        self,
        config: PluginConfig,
        new_link: Callable[[Account | None], Link],
        inspect: Callable[[Link], Awaitable[None]],
    ) -> None:
        self._new_link, self._inspect = new_link, inspect
        self._plugin = config.name
        self._is_shared = config.session == "shared"
        self.has_processes = bool(config.command) and not self._is_shared
        self._has_accounts = bool(config.credentials)
        self._is_personal = bool(config.credentials and config.credentials.is_personal)
        self._hands_over = self.has_processes and not self._is_personal
        self._max = config.max_sessions or (MAX_PROCESSES if config.command else MAX_HTTP_SESSIONS)
        self._max_busy = max(1, self._max - max(1, self._max // 4))  # of one caller's
        self._idle_s = (config.session_idle_ms or IDLE_MS) / 1000
        self.own = new_link(None)
        self.own.is_common = not (self._is_shared or self.has_processes)
        self._is_handed_over = False
        self._starting_until = self._quiet_until = 0.0
        self._seats: dict[Identity, _Seat] = {}
        self._outdated: set[_Seat] = set()  # each ends when its last call does
        self._busy: Counter[str] = Counter()  # seats that are held, by caller
        self._lost_state: dict[int, None] = {}  # hashes of identities, oldest first
        self._closing: set[asyncio.Task[None]] = set()
        self._expiring: asyncio.Task[None] | None = None
        self._is_closed = False

    @property
    def are_apart(self) -> bool:
        if self._is_personal:
            return self.common is None
        return self.has_processes or (not self._is_shared and self.own.keeps_state)

    @property
    def common(self) -> Link | None:
        """The link that serves everyone, if there is one. It need not be held."""
        if self.has_processes:
            return None
        own = self.own
        if self._is_personal:  # only there is each request a call's own, with that call's token
            return own if own.is_common and own.session and own.session.is_modern else None
        is_common = self._is_shared or (own.is_common and own.session and not own.keeps_state)
        return own if is_common else None

    async def use(
        self, call: Call, work: Callable[[Link], Awaitable[T]], writes: bool | None = None
    ) -> T:
        """Does work on the link that holds the state of the call's principal. Raises Failure.

        Its session is not ended meanwhile. `writes` is given for a call of a tool.
        """
        identity = call.caller.identity_of(call.request.principal)
        if not self.has_processes and (common := await self._common_for(identity, call)):
            return await work(common)
        account = call.account if self._has_accounts else None
        seat = self._take(identity, account)
        try:
            if seat.waits_for:
                await asyncio.wait(seat.waits_for)
                seat.waits_for = ()
            if writes is not None and self.has_processes and seat.link.session is None:
                await _await_start(seat.link, call.deadline - time.monotonic())
            return seat.tell_of_loss(await work(seat.link), writes)
        except Failure as failure:
            raise self._kept_to_its_user(seat.tell_of_loss(failure, writes), seat.link) from None
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if account and account.has_ended and task and not task.cancelling():
                raise token_refused(account.token_number) from None  # its handshake was cut off
            raise
        finally:
            seat.holders -= 1
            if not seat.holders:
                self._note_idle(seat)

    def speaks_to(self, link: Link, principal: Principal) -> bool:
        """Whether a notice that came on the link is for this principal."""
        seat = self._seats.get(principal.identity) if self.are_apart or self._is_personal else None
        return link is seat.link if seat else self.is_unused(link)

    def is_unused(self, link: Link) -> bool:
        """Whether what this link tells can hold nothing of one user's that is not for all."""
        return link is self.own and not self._is_handed_over

    def unused(self, *, needed: bool = False) -> Link | None:
        """The link to list tools on. None if that would take one more process, and can wait."""
        if self._is_handed_over:
            if not needed and (self._closing or any(s.is_live for s in self._seats.values())):
                return None
            self.own, self._is_handed_over = self._new_link(None), False
            self._starting_until = time.monotonic() + _START_GRACE_S
        return self.own

    def link_to_list(self, principal: Principal, *, is_personal: bool) -> Link | None:
        """The gateway's link, for a user with no session: a new one would list just the same.

        None means the user's own, as when the request names its user. Raises Failure if that
        would cost another user their state.
        """
        seat = self._seats.get(principal.identity)
        if self.common or self._is_closed or (seat and seat.is_live):
            return None
        if not is_personal:
            return self.unused(needed=True)
        if not seat and len(self._seats) >= self._max:
            other = self._least_needed(principal.identity[0])
            if other.written_in and other.is_live:
                raise _no_room(f"All {self._max} sessions with the MCP server hold users' state")
        return None

    def list_as(self, account: Account | None) -> None:
        """Has `own` send this account's token. A session that another one opened is ended."""
        if self._is_personal and account is not self.own.account and not self._is_closed:
            self._close_aside(self.own, None)
            self.own = self._new_link(account)
            self.own.is_common = True
        self.own.account = account

    def end_those_of(self, account: Account) -> None:
        seats = [self._seats.get(account.identity) if account.identity else None, *self._outdated]
        for seat in seats:
            if seat and seat.link.account is account:
                self._end(seat)

    async def check(self, timeout_s: float) -> None:
        """Raises unless the server is there. What befalls a user's process says nothing on that."""
        for seat in self._seats.values() if self.has_processes else ():
            if seat.link.session and not (seat.watching and not seat.watching.done()):
                seat.watching = tasks.spawn(self._watch(seat.link, timeout_s))
        if (link := self.unused()) is None:
            return
        is_starting = link.session is None and time.monotonic() < self._starting_until
        try:
            async with asyncio.timeout(timeout_s if is_starting else None):
                await link.check(timeout_s)
        except (Failure, TimeoutError) as error:
            if self.is_unused(link) and not (is_starting and isinstance(error, TimeoutError)):
                raise

    async def close(self) -> None:
        self._is_closed = True
        await tasks.cancel([self._expiring])
        for seat in [*self._seats.values(), *self._outdated]:
            self._end(seat)
        if not self._is_handed_over:
            self._close_aside(self.own, None)
        if self._closing:
            await asyncio.wait(self._closing)

    async def _common_for(self, identity: Identity, call: Call) -> Link | None:
        if self._is_personal:
            return None if call.unsubscribed else self.common  # a subscription is its user's
        if self.own.is_common and self.own.session is None:  # whether it has sessions is not known
            seat = self._seats.get(identity)
            if not (seat and seat.link.session):
                await self.own.connect()
        return self.common

    def _kept_to_its_user(self, failure: Failure, link: Link) -> Failure:
        """The others' sessions may be well, so the replica's breaker is not to count it."""
        if failure.blame is not Blame.TRANSPORT:
            return failure
        if self.has_processes:
            return failure.replace(blame=Blame.PLUGIN)
        if failure.sent or link.session or not link.is_reachable:
            return failure
        advice = "if the server takes only one client, set `session: shared`"
        return failure.replace(blame=Blame.PLUGIN, message=f"{failure.message}; {advice}")

    def _take(self, identity: Identity, account: Account | None) -> _Seat:
        """Raises Failure. It never waits, so two calls of one user cannot get two seats."""
        seat = self._seats.get(identity)
        if account:
            if account.has_ended:
                raise token_refused(account.token_number)
            if seat and self.has_processes and seat.token_number != account.token_number:
                self._outdate(seat)  # a process cannot be told of a new token
                seat = None
        if seat is None or not seat.holders:
            caller = identity[0]
            if self._busy[caller] >= self._max_busy:
                raise _no_room(f"This caller's users keep {self._max_busy} sessions busy")
            if seat and self._hands_over and not (self._is_handed_over or seat.is_live):
                self._end(seat)  # a process has been started since its own ended
                seat = None
            seat = seat or self._new_seat(identity, account)
            self._busy[caller] += 1
        seat.link.account = account
        seat.holders += 1
        return seat

    def _note_idle(self, seat: _Seat) -> None:
        seat.used_at, caller = time.monotonic(), seat.identity[0]
        if busy := self._busy.pop(caller) - 1:
            self._busy[caller] = busy
        if seat in self._outdated:
            self._end(seat)

    def _new_seat(self, identity: Identity, account: Account | None) -> _Seat:
        if self._is_closed:
            raise Failure("unavailable", "The plugin has been stopped")
        if len(self._seats) >= self._max:
            self._oust(self._least_needed(identity[0]))
        if self._hands_over and not self._is_handed_over:
            link, self._is_handed_over = self.own, True
        else:
            link = self._new_link(account)
            if not self.has_processes:
                link.follow(self.own)
        is_full = len(self._seats) + len(self._closing) >= self._max
        seat = self._seats[identity] = _Seat(identity, link, (*self._closing,) if is_full else ())
        seat.token_number = account.token_number if account else 0
        if self._lost_state.pop(hash(identity), False) is None:
            seat.written_in = Session(is_modern=False)
        if self._expiring is None or self._expiring.done():
            self._expiring = tasks.spawn(self._expire())
        return seat

    def _least_needed(self, caller: str) -> _Seat:
        """The longest idle seat of the caller that has most. None is taken from one with fewer."""
        counts = Counter(owner for owner, _ in self._seats)

        def rank(seat: _Seat) -> tuple[bool, int, float]:
            return seat.is_live, -counts[seat.identity[0]], seat.used_at

        def may_go(seat: _Seat) -> bool:
            owner = seat.identity[0]
            is_fair = owner == caller or counts[owner] > counts[caller]
            return not seat.holders and (is_fair or not seat.is_live)

        if seat := min(filter(may_go, self._seats.values()), key=rank, default=None):
            return seat
        raise _no_room(f"All {self._max} sessions with the MCP server are in use")

    def _oust(self, seat: _Seat) -> None:
        if seat.written_in and seat.is_live and (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _WARN_EVERY_S
            message = "a session that was idle for %.0f s gives way to another; see `max_sessions`"
            log.warning(message, now - seat.used_at, extra={"fields": {"plugin": self._plugin}})
        self._end(seat)

    def _end(self, seat: _Seat) -> None:
        if seat in self._outdated:
            self._outdated.remove(seat)
        else:
            self._vacate(seat)
        self._close_aside(seat.link, seat.watching)

    def _outdate(self, seat: _Seat) -> None:
        self._vacate(seat)
        self._outdated.add(seat)
        if not seat.holders:
            self._end(seat)

    def _vacate(self, seat: _Seat) -> None:
        del self._seats[seat.identity]
        if seat.written_in:
            self._lost_state[hash(seat.identity)] = None
            if len(self._lost_state) > _MAX_REMEMBERED:
                del self._lost_state[next(iter(self._lost_state))]

    def _close_aside(self, link: Link, watching: asyncio.Task[None] | None) -> None:
        async def close() -> None:
            await tasks.cancel([watching])
            await link.close()

        closing = tasks.spawn(close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)

    async def _expire(self) -> None:
        while self._seats:
            now = time.monotonic()
            oldest = min((s.used_at for s in self._seats.values() if not s.holders), default=now)
            await asyncio.sleep(oldest + self._idle_s - now)
            expired = time.monotonic() - self._idle_s
            for seat in [s for s in self._seats.values() if not s.holders and s.used_at <= expired]:
                self._end(seat)

    async def _watch(self, link: Link, timeout_s: float) -> None:
        """The check replaces a process that is hung."""
        with contextlib.suppress(Failure, ConfigError, TimeoutError):
            if link.session:  # else the check would start it
                await link.check(timeout_s)
                await self._inspect(link)


async def _await_start(link: Link, left_s: float) -> None:
    """Gives up just before the call's time is out, as only here is it known not to have run."""
    try:
        async with asyncio.timeout(min(max(left_s * 0.9, left_s - 0.1), _MAX_START_S)):
            await link.connect()
    except TimeoutError:
        message = "The MCP server's process for this user is still starting"
        raise Failure("unavailable", message, retry_after_s=1) from None


def _no_room(cause: str) -> Failure:
    return Failure("overloaded", f"{cause}; see `max_sessions`", retry_after_s=1)


def _with_notice(outcome: Reply | Failure) -> Reply | Failure:
    """A program finds it in the result's `_meta`, and a model in the last block."""
    notice = [content.text_block(_RESTARTED)]
    if isinstance(outcome, Reply):
        meta = {**(outcome.result_meta or {}), RESTARTED_META: True}
        blocks = outcome.content + notice if outcome.content else outcome.content
        return outcome.replace(content=blocks, result_meta=meta)
    data = {"result_meta": {**outcome.data.get("result_meta", {}), RESTARTED_META: True}}
    if "content" in outcome.data:
        return outcome.replace({**data, "content": outcome.data["content"] + notice})
    return outcome.replace(data, message=f"{outcome.message}\n{_RESTARTED}")
