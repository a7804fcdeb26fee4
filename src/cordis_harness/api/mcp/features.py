"""Resources, prompts and completion: the lists of all servers, and requests to one of them."""

import re
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

import msgspec

from cordis_harness.api import answers
from cordis_harness.api.mcp import messages, revisions
from cordis_harness.api.mcp.directory import KEYS, Directory, prompt_names
from cordis_harness.api.mcp.exchange import Exchange, feature
from cordis_harness.api.mcp.messages import NOT_CACHED, Message
from cordis_harness.api.mcp.notices import Notices
from cordis_harness.api.mcp.rounds import Rounds
from cordis_harness.backends.loose import members
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Dispatch
from cordis_protocol import mcp, rpc
from cordis_protocol.mcp_features import (
    COMPLETE,
    LISTS,
    PROMPT,
    PROMPTS,
    READ,
    RESOURCES,
    SUBSCRIBE,
)
from cordis_protocol.names import shorten
from cordis_runtime import tasks
from cordis_runtime.http import JSON_HEADERS, Response

_UNSUBSCRIBE = "resources/unsubscribe"
MODERN_METHODS = frozenset((*LISTS, READ, PROMPT, COMPLETE))
LEGACY_METHODS = MODERN_METHODS | {SUBSCRIBE, _UNSUBSCRIBE}
_MAX_COMPLETIONS = 100
# The SDKs give several codes for it, and -32602 also for a template's bad argument.
_SAYS_NOT_FOUND = re.compile(r"unknown resource|resource\b.{0,2000}not found", re.IGNORECASE)


class _Named(TypedDict):
    name: str
    title: NotRequired[str]
    description: NotRequired[str]


class _Argument(_Named):
    required: NotRequired[bool]


class _Annotations(TypedDict):
    audience: NotRequired[list[Literal["user", "assistant"]]]
    priority: NotRequired[float]


class _Item(_Named):
    mimeType: NotRequired[str]
    size: NotRequired[float]
    annotations: NotRequired[_Annotations]
    arguments: NotRequired[list[_Argument]]


@dataclass
class FeatureCalls:
    dispatch: Dispatch
    directory: Directory
    rounds: Rounds
    notices: Notices

    async def answer(self, exchange: Exchange) -> Response:
        """Raises Failure for a message that makes no call."""
        await self.directory.settled()
        method = exchange.message.method
        if method in LISTS:
            return await self._list(exchange)
        if method == READ:
            return await self._read(exchange)
        if method == PROMPT:
            return await self._prompt(exchange)
        return await (self._complete if method == COMPLETE else self._subscribe)(exchange)

    async def _list(self, exchange: Exchange) -> Response:
        message, directory = exchange.message, self.directory
        request, key = message.method, KEYS[message.method]
        if message.params.get("cursor") is not None:
            raise messages.bad_params("There is no such cursor: the list is one page")
        plugins = sorted(directory.serving(request, exchange.caller, exchange.selection))
        lists = await tasks.gather(directory.fetch(exchange, p, request) for p in plugins)
        listed: list[Any] = []
        failed: dict[str, Failure] = {}
        for plugin, items in zip(plugins, lists, strict=True):
            if isinstance(items, Failure):
                failed[plugin] = items
                continue
            own = {item[key]: _without_nulls(item) for item in items}
            if request == PROMPTS:
                shown = dict(zip(own, prompt_names(plugin, own), strict=True))
            else:
                shown = await directory.shown(
                    exchange, plugin, own, are_templates=request != RESOURCES
                )
            listed += [item | {key: shown[name]} for name, item in own.items() if _fits(item)]
        # A client lists as it starts, before its user could have connected an account.
        outages = [failure for failure in failed.values() if failure.kind != "auth_required"]
        if outages and len(outages) == len(plugins):
            return _error(message, outages[0])
        result: dict[str, Any] = {LISTS[request]: listed, **(NOT_CACHED if message.modern else {})}
        if failed:
            result["_meta"] = {"cordis/unlisted": {p: f.message for p, f in failed.items()}}
        return Response(200, message.result(result), JSON_HEADERS)

    async def _read(self, exchange: Exchange) -> Response:
        message = exchange.message
        uri = _text(message.params, "uri")
        plugin, own = await self._resource(exchange, uri)
        call = exchange.new_call(feature(plugin, READ), {"uri": own})
        ended = await self.rounds.call(exchange, call)
        if isinstance(ended, Response):
            return ended
        call, reply = exchange.last_call or call, ended.result
        if isinstance(reply, Failure):
            return _error(message, _no_resource(message, uri) if _is_absent(reply) else reply)
        if not (contents := reply.value["contents"]) and message.modern:
            return _error(message, _no_resource(message, uri))
        others = (one["uri"] for one in contents if one["uri"] != own)
        shown = await self.directory.shown(exchange, plugin, others) | {own: uri}
        result = {"contents": [one | {"uri": shown[one["uri"]]} for one in contents]}
        return _result(message, call, reply, result | (NOT_CACHED if message.modern else {}))

    async def _prompt(self, exchange: Exchange) -> Response:
        message = exchange.message
        plugin, own = await self._prompt_named(exchange, _text(message.params, "name"))
        params = {"name": own, **_given(message.params, "arguments")}
        call = exchange.new_call(feature(plugin, PROMPT), params)
        ended = await self.rounds.call(exchange, call)
        if isinstance(ended, Response):
            return ended
        call, reply = exchange.last_call or call, ended.result
        if isinstance(reply, Failure):
            return _error(message, reply)
        turns = reply.value["messages"]
        blocks = [turn["content"] for turn in turns]
        blocks = await self.directory.with_shown_links(exchange, plugin, blocks)
        blocks = revisions.fitted(blocks, message.revision)
        turns = [turn | {"content": block} for turn, block in zip(turns, blocks, strict=True)]
        return _result(message, call, reply, {"messages": turns})

    async def _complete(self, exchange: Exchange) -> Response:
        message = exchange.message
        ref = members(message.params, "ref")
        if ref.get("type") == "ref/prompt":
            plugin, own = await self._prompt_named(exchange, _text(ref, "name"))
            ref = {"type": "ref/prompt", "name": own}
        elif ref.get("type") == "ref/resource":
            plugin, own = await self._resource(exchange, _text(ref, "uri"))
            ref = {"type": "ref/resource", "uri": own}
        else:
            raise messages.bad_params("`ref` must be of the type ref/prompt or ref/resource")
        params = {"ref": ref, "argument": message.params.get("argument")}
        call = exchange.new_call(
            feature(plugin, COMPLETE), params | _given(message.params, "context")
        )
        reply = (await self.dispatch.call(call)).result
        if isinstance(reply, Failure):
            return _error(message, reply)
        completion = _without_nulls(reply.value["completion"])
        if len(completion["values"]) > _MAX_COMPLETIONS:
            completion |= {"values": completion["values"][:_MAX_COMPLETIONS], "hasMore": True}
        return _result(message, call, reply, {"completion": completion})

    async def _subscribe(self, exchange: Exchange) -> Response:
        message, session = exchange.message, exchange.session
        uri = _text(message.params, "uri")
        if session is None:
            raise Failure("invalid_request", f"A subscription needs the {mcp.SESSION_HEADER}")
        if message.method == _UNSUBSCRIBE:
            self.notices.unsubscribe(exchange, session, uri)
        else:
            plugin, own = await self._resource(exchange, uri)
            if failure := await self.notices.subscribe(exchange, session, uri, plugin, own):
                is_absent = _is_absent(failure)
                return _error(message, _no_resource(message, uri) if is_absent else failure)
        return Response(200, message.result({}), JSON_HEADERS)

    async def _resource(self, exchange: Exchange, uri: str) -> tuple[str, str]:
        if found := await self.directory.find_resource(exchange, uri):
            return found
        raise _no_resource(exchange.message, uri)

    async def _prompt_named(self, exchange: Exchange, name: str) -> tuple[str, str]:
        if found := await self.directory.find_prompt(exchange, name):
            return found
        unknown = f"There is no prompt {shorten(name)!r}"
        raise Failure("not_found", unknown, code=rpc.INVALID_PARAMS, status=200)


def _result(message: Message, call: Call, reply: Reply, changed: dict[str, Any]) -> Response:
    own = answers.meta_of(call, reply)
    meta = {**own.pop("result_meta", {}), "cordis/meta": own}
    return Response(200, message.result(reply.value | changed | {"_meta": meta}), JSON_HEADERS)


def _error(message: Message, failure: Failure) -> Response:
    """With HTTP 200, as clients take any other status for a broken connection."""
    return messages.missing_capability(message, failure) or messages.error_response(
        {"id": message.id}, failure.replace({"content": None}, status=200)
    )


def _no_resource(message: Message, uri: str) -> Failure:
    code = rpc.INVALID_PARAMS if message.modern else mcp.RESOURCE_NOT_FOUND
    return Failure("not_found", "Resource not found", code=code, status=200, uri=uri)


def _is_absent(failure: Failure) -> bool:
    return failure.kind == "plugin_error" and (
        failure.code == mcp.RESOURCE_NOT_FOUND
        or (failure.code == rpc.INVALID_PARAMS and "uri" in members(failure.data.get("details")))
        or bool(_SAYS_NOT_FOUND.search(failure.message))
    )


def _text(holder: dict[str, Any], name: str) -> str:
    if type(value := holder.get(name)) is not str or not value:
        raise messages.bad_params(f"`{name}` must be a string that is not empty")
    return value


def _given(params: dict[str, Any], name: str) -> dict[str, Any]:
    return {} if params.get(name) is None else {name: params[name]}


def _without_nulls(item: dict[str, Any]) -> dict[str, Any]:
    """Some serialisers write them for what is not set, and strict clients refuse them."""
    kept = {name: value for name, value in item.items() if value is not None}
    if type(kept.get("arguments")) is list:
        kept["arguments"] = [_without_nulls(members(one)) for one in kept["arguments"]]
    return kept


def _fits(item: dict[str, Any]) -> bool:
    """Over one malformed item, a client would refuse the lists of all servers."""
    try:
        msgspec.convert(item, _Item)
    except msgspec.ValidationError:
        return False
    return True
