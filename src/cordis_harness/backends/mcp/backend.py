"""The `mcp` backend: one call is one request, such as `tools/call`."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Coroutine, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from cordis_harness.backends.base import Health
from cordis_harness.backends.existing import FETCH_TIMEOUT_S, ExistingBackend
from cordis_harness.backends.http import HttpClient
from cordis_harness.backends.mcp import elicitation, features
from cordis_harness.backends.mcp.feature_requests import FeatureRequests, listed_schemes
from cordis_harness.backends.mcp.link import Link
from cordis_harness.backends.mcp.messages import CALL, LIST, Message, Session
from cordis_harness.backends.mcp.pace import Pace
from cordis_harness.backends.mcp.paging import whole_list
from cordis_harness.backends.mcp.results import reply_of
from cordis_harness.backends.mcp.rounds import complete
from cordis_harness.backends.mcp.sessions import Sessions
from cordis_harness.backends.mcp.sse_link import SseFallbackLink
from cordis_harness.backends.mcp.stdio_link import StdioLink
from cordis_harness.backends.mcp.tools import Tool, offer_of
from cordis_harness.backends.offer import Offer
from cordis_harness.config.harness import PluginSource
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.credentials import Account, Credentials
from cordis_harness.core.events import ServerNotice
from cordis_harness.core.failure import Blame, Failure
from cordis_protocol import json_codec, mcp_features, rpc
from cordis_protocol.contract import Method
from cordis_protocol.findings import ConfigError

log = logging.getLogger("cordis.catalog")

TOKEN_META = "cordis/token"
_OWN_TOOLS = (
    "a user's process has changed its list of tools, which is not served, as all callers would "
    "see it; if they may share one process and its state, set `session: shared`"
)
_CHECKS_TO_A_LISTING = 5
_SIGNS_OF_A_STALE_LIST = (rpc.METHOD_NOT_FOUND, rpc.INVALID_PARAMS)


class McpBackend(ExistingBackend[Tool]):
    protocol = "mcp"

    def __init__(
        self, source: PluginSource, url: str, max_reply_bytes: int, environ: Mapping[str, str]
    ) -> None:
        super().__init__(source)
        self._is_http = bool(url)
        self._max_reply_bytes = max_reply_bytes
        self._listed: tuple[bytes, Message, list[str], bool] | None = (
            None  # what the offer was made from
        )
        self._environ = environ
        self._http = HttpClient(source, url, max_reply_bytes) if url else None
        self._sessions = Sessions(source.config, self._new_link, self._warn_of_own_tools)
        self.has_user_processes = self._sessions.has_processes
        self._has_warned = False
        self.credentials = self._sessions.own.credentials
        # Asking a process of our own costs nobody anything, so only a remote server is paced.
        interval_s = source.config.health_check.interval_ms / 1000 if url else 0
        self._checks, self._listings = Pace(interval_s), Pace(interval_s * _CHECKS_TO_A_LISTING)
        self._problem: Failure | ConfigError | None = None  # holds until the next check is due
        self._changes = 0
        self._features = FeatureRequests(max_reply_bytes, self._sessions)
        self._schemes: set[str] = set()  # it only grows, so that URIs stay steady

    @property
    def has_user_sessions(self) -> bool:
        return self._sessions.are_apart

    @functools.cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()  # it costs a system call

    async def health(self) -> Health:
        if self._problem or self._checks.is_due:
            with self._backing_off():
                await self._sessions.check(self._timeout_s)
            self._checks.record("alive")
        return Health()

    def call(
        self, method: Method, call: Call, credentials: Credentials, time_left_s: float
    ) -> Awaitable[Reply]:
        if dialogue := call.dialogue:
            session = self._sessions.own.session
            if dialogue.open_call or not (session and session.is_modern):
                work = functools.partial(self._call, method, call, credentials)
                return elicitation.serve_round(call, dialogue, work, self._source, self._loop)
        return self._call(method, call, credentials)

    def _call(
        self, method: Method, call: Call, credentials: Credentials
    ) -> Coroutine[Any, Any, Reply]:
        meta = call.trace_headers(self._gets_baggage)
        if credentials.token:
            meta[TOKEN_META] = credentials.token
        if self._offer and method.name in self._offer.contract.features:
            request = method.name.removeprefix(mcp_features.PREFIX)
            return self._features.serve(request, call, meta, has_token=TOKEN_META in meta)
        tool = self._route(method)
        headers = tool.headers_for(call.request.params)  # the credentials' own go with the session
        arguments = msgspec.Raw(json_codec.encode(call.request.params))
        call.input_size = len(arguments)
        params = {"name": tool.name, "arguments": arguments, "_meta": meta}
        if not self.has_user_processes and (common := self._sessions.common):  # `use`, but quicker
            return self._call_tool(tool, params, headers, call, common)
        work = functools.partial(self._call_tool, tool, params, headers, call)
        return self._sessions.use(call, work, not method.spec.idempotent)

    async def _call_tool(
        self, tool: Tool, params: Message, headers: Mapping[str, str], call: Call, link: Link
    ) -> Reply:
        try:
            result, size = await complete(link, CALL, params, headers, call)
        except BaseException as error:
            if not isinstance(error, Failure) or error.blame is not Blame.REQUEST:
                self._checks.hasten()
            elif error.code in _SIGNS_OF_A_STALE_LIST:
                self._listings.hasten()
            raise
        return reply_of(
            result, size, has_output_schema=tool.has_output_schema, text_is_json=tool.text_is_json
        )

    async def close(self) -> None:
        await super().close()
        await self._sessions.close()

    def _new_link(self, account: Account | None) -> Link:
        return self._link_with(self._environ)

    def _link_with(self, environ: Mapping[str, str]) -> Link:
        """Every link of this backend is made here."""
        link: Link = (
            SseFallbackLink(self._http, self._max_reply_bytes, self._changed)
            if self._http
            else StdioLink(self._source, environ, self._max_reply_bytes, self._changed)
        )
        link.era = self._source.config.era
        link.on_doubt = self._doubt
        link.on_notice = functools.partial(self._relay, link)
        if any(fnmatchcase(features.ELICITATION, one) for one in self._source.config.exclude):
            link.elicitation_modes = ()
        return link

    def _relay(self, link: Link, method: str, params: Message) -> None:
        is_for = functools.partial(self._sessions.speaks_to, link)
        self.on_notice(ServerNotice(self._source.config.name, method, params, is_for))

    def _changed(self) -> None:
        self._changes += 1
        self._doubt()
        self.on_stale()

    def _doubt(self) -> None:
        """The next health check is to ask the server, and not to trust what it said before."""
        self._listings.hasten()
        self._checks.hasten()

    @contextlib.contextmanager
    def _backing_off(self) -> Iterator[None]:
        """A server that keeps turning the gateway away is asked ever less often."""
        if self._problem and not self._checks.is_due:
            raise self._problem.with_traceback(None)
        try:
            yield
        except (Failure, ConfigError) as error:
            self._doubt()  # it may come back as another version
            is_only_busy = self._offer and getattr(error, "kind", None) == "rate_limited"
            holds = self._is_http and self._sessions.own.is_reachable and not is_only_busy
            self._problem = error if holds else None
            if holds:
                self._checks.record("refusing", getattr(error, "retry_after_s", None) or 0)
            raise
        self._problem = None

    async def _read_offer(self) -> Offer[Tool]:
        link = self._sessions.unused(needed=not self._offer)
        if self._offer and not (link and self._listings.is_due):
            return self._offer
        assert link
        with self._backing_off():
            changes = self._changes
            session = await link.connect()
            try:
                async with asyncio.timeout(FETCH_TIMEOUT_S):
                    tools, ttl_s = await self._list_tools(link)
                    schemes = await listed_schemes(link)
            except TimeoutError:
                raise Failure("timeout", "The MCP server does not list its tools in time") from None
            if not self._sessions.is_unused(link):  # the list may show what its user has done
                raise Failure("unavailable", "The MCP server has not listed its tools yet")
            self._schemes.update(schemes)
            offer = await self._offer_of(session, tools)
        if changes == self._changes:  # else this list may be out of date already
            self._listings.record(offer.contract.digest, ttl_s)
        return offer

    async def _list_tools(self, link: Link) -> tuple[list[Any], float]:
        """A server that declares only other things is asked too, but need not answer."""
        try:
            return await whole_list(link, LIST, "tools", self._max_reply_bytes)
        except (Failure, ConfigError) as error:
            is_outage = isinstance(error, Failure) and error.blame is not Blame.REQUEST
            if is_outage or (await link.connect()).listing == LIST:
                raise
            return [], 0

    async def _offer_of(self, session: Session, tools: list[Any]) -> Offer[Tool]:
        uses_headers = self._is_http and session.is_modern
        schemes = sorted(self._schemes)
        listed = (json_codec.encode(tools), session.greeting, schemes, uses_headers)
        if self._offer and listed == self._listed:
            return self._offer
        offer = await asyncio.to_thread(
            offer_of, self._source, tools, session.greeting, schemes, uses_headers=uses_headers
        )
        self._listed = listed
        return offer

    async def _warn_of_own_tools(self, link: Link) -> None:
        """One list serves all callers, so it cannot follow a user's process."""
        if self._has_warned or not (isinstance(link, StdioLink) and link.has_new_tools):
            return
        link.has_new_tools = False
        async with asyncio.timeout(FETCH_TIMEOUT_S):
            tools, _ = await self._list_tools(link)
        if self._listed and json_codec.encode(tools) != self._listed[0]:
            self._has_warned = True
            log.warning(_OWN_TOOLS, extra={"fields": {"plugin": self._source.config.name}})
