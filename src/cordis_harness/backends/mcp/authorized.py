"""The `mcp` backend of a plugin with `credentials`: each request carries an account's token."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import msgspec

from cordis_harness.backends.accounts import (
    REFUSED_TOKEN,
    Accounts,
    redactor_of,
    token_refused,
    without_token,
)
from cordis_harness.backends.base import Health
from cordis_harness.backends.mcp.backend import McpBackend
from cordis_harness.backends.mcp.link import Link
from cordis_harness.backends.mcp.messages import Message, Session
from cordis_harness.backends.mcp.tools import Tool
from cordis_harness.backends.offer import Offer
from cordis_harness.config.harness import PluginSource
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.credentials import Account, Credentials
from cordis_harness.core.failure import Failure
from cordis_protocol import json_codec
from cordis_protocol.contract import Method

T = TypeVar("T")

_PLACEHOLDER = "not-connected"  # most servers want their variable set, even to list their tools
_NOT_LISTED = "The MCP server lists its tools only to someone signed in"


class AuthorizedMcpBackend(McpBackend):
    def __init__(
        self,
        source: PluginSource,
        url: str,
        max_reply_bytes: int,
        environ: Mapping[str, str],
        accounts: Accounts,
    ) -> None:
        self._accounts, self._variable = accounts, accounts.settings.env
        if self._variable:
            environ = {
                **environ,
                self._variable: source.config.env.get(self._variable, _PLACEHOLDER),
            }
        super().__init__(source, url, max_reply_bytes, environ)
        self._own_token = ""
        self._kept: object = None
        accounts.on_end.append(self._sessions.end_those_of)

    async def call(
        self, method: Method, call: Call, credentials: Credentials, time_left_s: float
    ) -> Reply:
        account = call.account = self._accounts.held_by(call) or await self._accounts.of(call)
        number, report = account.token_number, call.progress
        if report:
            call.progress = lambda update: report(redactor_of(account).value(update))
        try:
            reply = await McpBackend.call(self, method, call, credentials, time_left_s)
        except Failure as failure:
            if _is_refusal(failure) or (account.has_ended and failure.kind == "unavailable"):
                # A handshake that it has joined may have begun with an earlier token.
                number = failure.data.get(REFUSED_TOKEN, number)
                raise token_refused(number, failure.delivery) from None
            if call.dialogue and call.dialogue.questions:
                call.dialogue.questions = redactor_of(account).value(call.dialogue.questions)
            raise failure.redacted(redactor_of(account)) from None
        return without_token(reply, account)

    async def health(self) -> Health:
        try:
            health = await self._as_gateway(super().health)
        except _SignInNeeded as failure:  # it is there, and its users have tokens of their own
            self.warning = failure.message
            return Health()
        self.warning = None
        return health

    async def close(self) -> None:
        self._accounts.on_end.remove(self._sessions.end_those_of)
        await super().close()

    def _new_link(self, account: Account | None) -> Link:
        if not (self._variable and account):
            link = super()._new_link(account)
        else:
            link = self._link_with({**self._environ, self._variable: account.token})
            link.credentials = Credentials(secrets=(*link.credentials.secrets, account.token))
        link.account, link.sends_tokens = account, True
        return link

    def _relay(self, link: Link, method: str, params: Message) -> None:
        clean = redactor_of(link.account).value(params) if link.account else params
        super()._relay(link, method, clean)

    async def _read_offer(self) -> Offer[Tool]:
        """The last list is stored, or a restart would make every user depend on one account."""
        try:
            offer = await self._as_gateway(super()._read_offer)
        except _SignInNeeded:
            if self._offer or not (kept := await self._accounts.kept_listing()):
                raise
            tools, greeting, schemes, is_modern = json_codec.decode_trusted(kept)
            self._schemes.update(schemes)
            return await self._offer_of(Session(is_modern, greeting=greeting), tools)
        if self._listed and self._listed is not self._kept:
            tools, *rest = listed = self._listed
            with contextlib.suppress(Failure):
                await self._accounts.keep_listing(json_codec.encode([msgspec.Raw(tools), *rest]))
                self._kept = listed
        return offer

    async def _list_tools(self, link: Link) -> tuple[list[Any], float]:
        tools, ttl_s = await super()._list_tools(link)
        return redactor_of(link.account).value(tools) if link.account else tools, ttl_s

    async def _as_gateway(self, work: Callable[[], Awaitable[T]]) -> T:
        """Does work on the gateway's own link, and once more if a new token may help."""
        try:
            account = await self._accounts.of_gateway()
        except Failure:
            if not self._accounts.settings.is_personal:
                raise
            account = None
        for is_last in (False, True):
            self._use(account)
            number = account.token_number if account else 0
            try:
                return await work()
            except Failure as failure:
                if not _is_refusal(failure):
                    raise failure.redacted(redactor_of(account)) if account else failure from None
                number = failure.data.get(REFUSED_TOKEN, number)
            if account and is_last:
                self._accounts.note_refused(account, number)
            elif account and await self._renews(account, number):
                self._doubt()
            else:
                break
        raise self._not_let_in()

    async def _renews(self, account: Account, number: int) -> bool:
        try:
            return await self._accounts.renew(account, number)
        except Failure:
            return False

    def _use(self, account: Account | None) -> None:
        self._sessions.list_as(account)
        if (token := account.token if account else "") != self._own_token:
            self._own_token = token
            self._doubt()  # a refusal of the last one no longer holds

    def _not_let_in(self) -> Failure:
        settings = self._accounts.settings
        if not settings.is_personal:
            message = "The MCP server refuses the gateway's token; check `credentials`"
            return Failure("unavailable", message)
        advice = "put a token for that in `headers`"
        if settings.list_as:
            path = f"/v1/connections/{self._source.config.name}"
            advice = f"with the key {settings.list_as!r}, GET {path} and open its `url`"
        elif settings.type == "per_user":
            advice = f"set `credentials.list_as` to the name of an operator's key, or {advice}"
        return _SignInNeeded("unavailable", f"{_NOT_LISTED}; {advice}")


class _SignInNeeded(Failure):
    pass


def _is_refusal(failure: Failure) -> bool:
    """A 401 to any request, or a 403 to the handshake."""
    return failure.kind == "unavailable" and failure.data.get("http_status") in (401, 403)
