"""`GET /v1/tools` and `POST /v1/tools/execute`, for the chat APIs of model vendors."""

from dataclasses import dataclass
from typing import Any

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
from cordis_harness.policies import intake
from cordis_harness.toolset import chat_format, wording
from cordis_harness.toolset.chat_format import FORMATS, Answer, Format, ToolCall
from cordis_harness.toolset.tools import Toolset
from cordis_protocol import large_json, trace
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime import tasks
from cordis_runtime.http import Request, Response, json_response

MAX_CALLS = 128
_KEYS = frozenset(("tool_calls", *COMMON_KEYS))
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


@dataclass
class ChatRoutes:
    dispatcher: Dispatcher
    toolset: Toolset

    def add_to(self, router: Router) -> None:
        router.add("GET", "/v1/tools", Access.CALL, self._list)
        router.add("POST", "/v1/tools/execute", Access.CALL, self._execute)

    async def _list(self, request: Request, caller: Caller) -> Response:
        format, strict = _options(request)
        format = format or chat_format.OPENAI
        entries = await self.toolset.listing(caller, chat_format.lister(format, strict))
        return json_response({"tools": format.tools(entries)})

    async def _execute(self, request: Request, caller: Caller) -> Response:
        fields = checked_fields(await parse_body(await request.body()), _KEYS, "tool_calls")
        items = fields.get("tool_calls")
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise wrong_type("tool_calls", "the list of tool calls in a model's message")
        if len(items) > MAX_CALLS:
            raise Failure("too_large", f"At most {MAX_CALLS} tool calls may come at once")
        format, wanted = _tool_calls(items, _options(request)[0])
        shared = new_call(request, caller, "chat", Name("tool", None), None, fields.get("context"))
        intake.apply_bounds(shared, fields)
        running = [self._answer(one, shared, format) for one in wanted]
        done = [await running[0]] if len(running) == 1 else await tasks.gather(running)
        meta = {"trace_id": shared.request.trace_id, "calls": [answer.meta for answer in done]}
        return json_response({"messages": format.messages(done), "meta": meta})

    async def _answer(self, wanted: ToolCall, shared: Call, format: Format) -> Answer:
        call = msgspec.structs.replace(shared, span_id=trace.new_span_id())

        try:
            arguments = await chat_format.parse_arguments(wanted.arguments)
            call.amend(
                name=Name("tool", format.tool_name(wanted.name)), params=as_params(arguments)
            )
        except Failure as failure:
            outcome = self.dispatcher.refuse(call, failure.detached())
        else:
            outcome = await self.dispatcher.call(call, self.toolset.restore)
        result = self.toolset.result_of(outcome)
        meta = answers.meta_of(call, result)
        if isinstance(result, Failure):
            blocks = wording.failure_blocks(result)
            return Answer(wanted, blocks, True, meta | {"error": result.as_error()})
        blocks = wording.blocks_of(result)
        if result.size >= large_json.LARGE:
            await large_json.let_others_run()
        return Answer(wanted, blocks, False, meta)


def _tool_calls(items: list[dict[str, Any]], asked: Format | None) -> tuple[Format, list[ToolCall]]:
    """The format to answer in, and the calls among a model's text and reasoning.

    The application is to blame for a call with no id or name; the model for all else.
    """
    formats = [next((f for f in FORMATS.values() if f.is_call(item)), None) for item in items]
    found = next(filter(None, formats), chat_format.OPENAI)
    format = found if asked is None or type(asked) is Format else asked
    calls = []
    for index, (item, own) in enumerate(zip(items, formats, strict=True)):
        if own and (call := own.call(item)):
            calls.append(call)
        elif own or type(format) is Format:  # which lists nothing but calls
            raise wrong_type(f"tool_calls/{index}", (own or format).call_shape)
    return format, calls


def _options(request: Request) -> tuple[Format | None, bool]:
    """The format, if one is named, and whether strict mode is asked for."""
    query = request.query
    name, strict = query.pop("format", None), query.pop("strict", "false").lower()
    if stray := next(iter(query), None):
        hint = did_you_mean(stray, ("format", "strict"))
        raise Failure("invalid_request", f"Unknown query parameter {shorten(stray)!r}{hint}")
    if name is not None and name.lower() not in FORMATS:
        raise wrong_type("format", " or ".join(FORMATS))
    if strict not in _TRUTHS:
        raise wrong_type("strict", "true or false")
    return FORMATS[name.lower()] if name else None, _TRUTHS[strict]
