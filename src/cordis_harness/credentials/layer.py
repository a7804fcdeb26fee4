"""The layer that gives a call its account, and sends it once more if its token is refused."""

import asyncio
import functools
import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING, TypeVar, cast

from cordis_harness.backends.accounts import REFUSED_TOKEN, Accounts
from cordis_harness.catalog.targets import PluginTarget
from cordis_harness.core.call import Call, Reply, Service
from cordis_harness.core.dialogue import Dialogue
from cordis_harness.core.failure import Failure

if TYPE_CHECKING:
    from cordis_harness.credentials.per_user import PerUser

T = TypeVar("T")

_QUESTION = "cordis/connect"
_MAX_WAIT_FOR_USER_S = 45  # clients give up on a request after a minute
_POLL_S = 0.25
_MAX_RESENDS = 2  # the second is for when what was refused was still an earlier token
_NOTABLE_WAIT_S = 0.05


def of_users(target: PluginTarget, inner: Service) -> Service:
    accounts = target.generation.accounts
    return _authorizing(accounts, inner) if accounts and accounts.settings.is_personal else inner


def of_gateway(target: PluginTarget, inner: Service) -> Service:
    accounts = target.generation.accounts
    is_own = accounts and not accounts.settings.is_personal
    return _authorizing(accounts, inner) if accounts and is_own else inner


def _authorizing(accounts: Accounts, inner: Service) -> Service:
    at_hand, is_per_user = accounts.at_hand, accounts.settings.type == "per_user"

    async def authorized(call: Call, may_ask: bool = is_per_user) -> Reply:
        if call.dialogue and may_ask and "url" in call.dialogue.modes:
            unasked = functools.partial(authorized, may_ask=False)
            return await _asking(cast("PerUser", accounts), unasked, call, call.dialogue)
        call.account = at_hand(call) or await _in_time(call, accounts.of(call))
        resends = 0
        while True:
            try:
                return await inner(call)
            except Failure as failure:
                if REFUSED_TOKEN not in failure.data:
                    raise
                refusal = failure.detached()
            await _renew(call, refusal, resends)
            resends += 1

    return authorized


async def _renew(call: Call, refusal: Failure, resends: int) -> None:
    """Gives a refused call another token, or raises how it ends."""
    assert call.account
    accounts = cast(Accounts, call.account.source)  # a reload may have changed them
    number = refusal.data[REFUSED_TOKEN]
    if resends:
        accounts.note_refused(call.account, number)
    may_resend = resends < _MAX_RESENDS and not refusal.sent
    if not (may_resend and await _in_time(call, accounts.renew(call.account, number))):
        raise accounts.refusal(call).replace(delivery=refusal.delivery)
    call.account = await _in_time(call, accounts.of(call))


async def _in_time(call: Call, work: Awaitable[T]) -> T:
    started = time.monotonic()
    try:
        async with call.until_deadline(started):
            return await work
    except TimeoutError:
        raise Failure("timeout", "The deadline passed while a token was being fetched") from None
    finally:
        call.shortened |= time.monotonic() - started > _NOTABLE_WAIT_S


async def _asking(accounts: "PerUser", inner: Service, call: Call, dialogue: Dialogue) -> Reply:
    """Turns `auth_required` into a URL elicitation. Its state names the connection that failed."""
    identity = call.request.principal.identity

    async def current() -> str:
        row = await accounts.stored(identity)
        return f"{_QUESTION}:{row.change if row else 0}"

    if dialogue.state and dialogue.state.startswith(f"{_QUESTION}:"):
        # A client asks again once its user has agreed to open the page, and is still on it.
        started = time.monotonic()
        while dialogue.responses and time.monotonic() < started + _MAX_WAIT_FOR_USER_S:
            if await current() != dialogue.state:
                await accounts.catch_up()
                break
            await asyncio.sleep(_POLL_S)
        call.deadline += time.monotonic() - started  # a person's time is outside every deadline
        dialogue.state = dialogue.responses = None
    is_resumed = dialogue.is_resumed
    try:
        return await inner(call)
    except Failure as failure:
        may_ask = failure.kind == "auth_required" and not (failure.sent or is_resumed)
        if may_ask and (url := failure.data.get("url")):
            dialogue.state, dialogue.is_precondition = await current(), True
            message = f"Connect your account at {accounts.plugin}."
            dialogue.questions = {_QUESTION: {"mode": "url", "url": url, "message": message}}
        raise
