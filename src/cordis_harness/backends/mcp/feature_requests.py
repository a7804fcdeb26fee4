"""Asks a server for its resources, prompts and completions, on the session of a call's user."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any

from cordis_harness.backends.existing import require_short
from cordis_harness.backends.loose import items_of, members
from cordis_harness.backends.mcp import features
from cordis_harness.backends.mcp.link import Link
from cordis_harness.backends.mcp.messages import Message
from cordis_harness.backends.mcp.paging import whole_list
from cordis_harness.backends.mcp.results import own_meta
from cordis_harness.backends.mcp.rounds import complete
from cordis_harness.backends.mcp.sessions import Sessions
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure, violation
from cordis_protocol import mcp, mcp_features, rpc
from cordis_protocol.findings import ConfigError
from cordis_runtime import tasks

_HOP_FIELDS = ("resultType", "ttlMs", "cacheScope", "_meta")
_SCHEMES_TIMEOUT_S = 3
_MAX_SCHEMES = 100


@dataclass
class FeatureRequests:
    max_reply_bytes: int
    sessions: Sessions

    async def serve(self, request: str, call: Call, meta: Message, *, has_token: bool) -> Reply:
        """Raises Failure."""
        params = {**call.request.params, "_meta": meta}
        if request == mcp_features.SUBSCRIBE:
            await self._subscribe(params["uri"], call)
            return Reply({})
        headers = {}
        if request in mcp.NAMED_BY:
            headers[mcp.NAME_HEADER] = mcp.encode_header(params[mcp.NAMED_BY[request]])
            require_short("", headers)
        try:
            if key := mcp_features.LISTS.get(request):
                return Reply(await self._list(request, key, call, meta, has_token))
            result, size = await self.sessions.use(
                call, lambda link: complete(link, request, params, headers, call)
            )
        except ConfigError as error:
            raise violation(str(error)) from None
        except Failure as failure:
            # Many a server declares resources and has no templates, or completes nothing.
            if failure.code != rpc.METHOD_NOT_FOUND or request in mcp.NAMED_BY:
                raise
            return Reply([] if request in mcp_features.LISTS else {"completion": {"values": []}})
        features.require_well_formed(request, result)
        value = {name: one for name, one in result.items() if name not in _HOP_FIELDS}
        return Reply(value, size, result_meta=own_meta(result))

    async def _list(
        self, request: str, key: str, call: Call, meta: Message, has_token: bool
    ) -> list[Any]:
        """Clients list every server as they connect, so that starts no session if it can help."""
        principal, limit = call.request.principal, self.max_reply_bytes
        is_personal = has_token or call.account is not None
        while spare := self.sessions.link_to_list(principal, is_personal=is_personal):
            # If a user has been given the link meanwhile, its answer may show what they have done.
            try:
                items, _ = await whole_list(spare, request, key, limit, None, meta)
            except (Failure, ConfigError):
                if self.sessions.is_unused(spare):
                    raise
            else:
                if self.sessions.is_unused(spare):
                    return items
        items, _ = await self.sessions.use(
            call, lambda link: whole_list(link, request, key, limit, call, meta)
        )
        return items

    async def _subscribe(self, uri: str, call: Call) -> None:
        """The subscription, and with it the session, lasts until the call's event is set."""
        ended, accepted = call.unsubscribed, asyncio.get_running_loop().create_future()
        assert ended

        async def hold(link: Link) -> None:
            async with link.subscriptions.held(uri, ended):
                accepted.set_result(None)
                await ended.wait()

        holding = tasks.spawn(self.sessions.use(call, hold), expected=(Failure,))
        try:
            await asyncio.wait([accepted, holding], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            holding.cancel()
            raise
        if not accepted.done():
            await holding


async def listed_schemes(link: Link) -> list[str]:
    """Those on the first pages of its lists. Tools are served whatever becomes of this."""
    listed = []
    if "resources" in members((await link.connect()).greeting, "capabilities"):
        for request in (mcp_features.RESOURCES, mcp_features.TEMPLATES):
            with contextlib.suppress(Failure, TimeoutError):
                async with asyncio.timeout(_SCHEMES_TIMEOUT_S):
                    page, _ = await link.request(request, {})
                listed += items_of(page.get(mcp_features.LISTS[request]))
    return features.schemes_in(listed)[:_MAX_SCHEMES]
