"""`GET /v1/tools` and `POST /v1/tools/execute`, for the chat APIs of model vendors."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from cordis_harness.api import answers
from cordis_harness.api.envelope import (
    COMMON_KEYS,
    as_params,
    checked_fields,
    new_call,
    parse_body,
)
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.catalog.dispatcher import Dispatcher
from cordis_harness.core.call import Call, Name
from cordis_harness.core.failure import Failure, wrong_type
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target
from cordis_harness.policies import intake
from cordis_harness.toolset import chat_format, wording
from cordis_harness.toolset.chat_format import Answer
from cordis_harness.toolset.tools import Toolset
from cordis_protocol import large_json, trace
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime import tasks
from cordis_runtime.http import Request, Response, json_response

MAX_CALLS = 128
_KEYS = frozenset(("tool_calls", *COMMON_KEYS))
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


class _ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Any


@dataclass
class ChatRoutes:
    dispatcher: Dispatcher
    toolset: Toolset

    def add_to(self, router: Router) -> None:
        router.add("GET", "/v1/tools", Access.CALL, self._list)
        router.add("POST", "/v1/tools/execute", Access.CALL, self._execute)

    async def _list(self, request: Request, caller: Caller) -> Response:
        anthropic, strict = _options(request)
        tools = await self.toolset.visible(caller)
        return json_response(
            {"tools": [tool.view(chat_format.listing, anthropic, strict) for tool in tools]}
        )

    async def _execute(self, request: Request, caller: Caller) -> Response:
        fields = checked_fields(await parse_body(await request.body()), _KEYS, "tool_calls")
        items = fields.get("tool_calls")
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise wrong_type("tool_calls", "the list of tool calls in a model's message")
        if len(items) > MAX_CALLS:
            raise Failure("too_large", f"At most {MAX_CALLS} tool calls may come at once")
        anthropic = _options(request)[0] or any(item.get("type") == "tool_use" for item in items)
        wanted = [
            _tool_call(item, index)
            for index, item in enumerate(items)
            # Anthropic's calls stand among text and thinking blocks.
            if not anthropic or item.get("type") == "tool_use" or "function" in item
        ]
        shared = new_call(request, caller, "chat", Name("tool", None), None, fields.get("context"))
        intake.apply_bounds(shared, fields)
        running = [self._answer(one, shared, anthropic) for one in wanted]
        done = [await running[0]] if len(running) == 1 else await tasks.gather(running)
        messages = chat_format.anthropic_messages if anthropic else chat_format.openai_messages
        meta = {"trace_id": shared.request.trace_id, "calls": [answer.meta for answer in done]}
        return json_response({"messages": messages(done), "meta": meta})

    async def _answer(self, wanted: _ToolCall, shared: Call, anthropic: bool) -> Answer:
        call = msgspec.structs.replace(shared, span_id=trace.new_span_id())

        def restore(target: Target, params: dict[str, Any]) -> dict[str, Any]:
            tool = self.toolset.by_name()[wanted.name]
            return as_params(chat_format.restored(tool, params, anthropic))

        try:
            arguments, may_be_strict = await chat_format.parse_arguments(wanted.arguments)
            call.amend(name=Name("tool", wanted.name), params=as_params(arguments))
        except Failure as failure:
            result = self.dispatcher.refuse(call, failure.detached()).result
        else:
            result = (await self.dispatcher.call(call, restore if may_be_strict else None)).result
        meta = answers.meta_of(call, result)
        if isinstance(result, Failure):
            blocks = wording.failure_blocks(result)
            return Answer(wanted.id, blocks, True, meta | {"error": result.as_error()})
        blocks = wording.blocks_of(result)
        if result.size >= large_json.LARGE:
            await large_json.let_others_run()
        return Answer(wanted.id, blocks, False, meta)


def _tool_call(item: dict[str, Any], index: int) -> _ToolCall:
    """The application is to blame for a call with no id or name; the model for all else."""
    match item:
        case {"id": str(call_id), "function": {"name": str(name)} as function}:
            return _ToolCall(call_id, name, function.get("arguments"))
        case {"id": str(call_id), "type": "tool_use", "name": str(name)}:
            return _ToolCall(call_id, name, item.get("input"))
    raise wrong_type(
        f"tool_calls/{index}",
        '{"id", "function": {"name", "arguments"}} or {"type": "tool_use", "id", "name", "input"}',
    )


def _options(request: Request) -> tuple[bool, bool]:
    """Whether Anthropic's format is asked for, and whether strict mode is."""
    query = request.query
    name, strict = query.pop("format", "openai").lower(), query.pop("strict", "false").lower()
    if stray := next(iter(query), None):
        hint = did_you_mean(stray, ("format", "strict"))
        raise Failure("invalid_request", f"Unknown query parameter {shorten(stray)!r}{hint}")
    if name not in chat_format.FORMATS:
        raise wrong_type("format", " or ".join(chat_format.FORMATS))
    if strict not in _TRUTHS:
        raise wrong_type("strict", "true or false")
    return name == "anthropic", _TRUTHS[strict]
