"""`GET /v1/tools` and `POST /v1/tools/execute`, for the chat APIs of model vendors."""

import functools
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from cordis_harness.api import answers, approval_tool
from cordis_harness.api.envelope import (
    COMMON_KEYS,
    as_params,
    checked_fields,
    new_call,
    parse_body,
)
from cordis_harness.api.router import Router
from cordis_harness.api.runs import KeyedCall, key_of
from cordis_harness.auth.access import Access
from cordis_harness.catalog.dispatcher import Dispatcher
from cordis_harness.core.call import Call, Name
from cordis_harness.core.failure import Failure, wrong_type
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Outcome, Target
from cordis_harness.policies import intake
from cordis_harness.runs.runs import Key, Runs
from cordis_harness.toolset import chat_format, cutting, wording
from cordis_harness.toolset.chat_format import FORMATS, Answer, Format, ToolCall
from cordis_harness.toolset.search import mode
from cordis_harness.toolset.search.finder import DEFAULT_LIMIT, MAX_LIMIT, Finder
from cordis_harness.toolset.selection import Selection, of_query
from cordis_harness.toolset.tool import result_limit
from cordis_harness.toolset.tools import Toolset
from cordis_protocol import json_codec, large_json, trace
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime import tasks
from cordis_runtime.http import Request, Response, json_response

MAX_CALLS = 128
_KEYS = frozenset(("tool_calls", *COMMON_KEYS))
_OPTIONS = ("format", "strict", "include", "mode")
_SEARCH_OPTIONS = (*_OPTIONS, "q", "limit")
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


@dataclass
class ChatRoutes:
    dispatcher: Dispatcher
    toolset: Toolset
    finder: Finder
    approval: approval_tool.ApprovalTool
    runs: Runs

    def add_to(self, router: Router) -> None:
        router.add("GET", "/v1/tools", Access.CALL, self._list)
        router.add("POST", "/v1/tools/execute", Access.CALL, self._execute)

    async def _list(self, request: Request, caller: Caller) -> Response:
        format, strict = _options(request, _SEARCH_OPTIONS)
        format = format or chat_format.OPENAI
        selection, entry = of_query(request.scope.query_string), chat_format.lister(format, strict)
        if search := _search(request):
            entries = await self.finder.find(caller, selection, *search, entry)
        elif selection.is_search:
            entries = mode.listing(self.finder, entry)
        else:
            entries = await self.toolset.listing(caller, entry, selection)
        if not search:
            entries += self.approval.listing(caller, selection, entry)
        return json_response({"tools": format.tools(entries)})

    async def _execute(self, request: Request, caller: Caller) -> Response:
        fields = checked_fields(await parse_body(await request.body()), _KEYS, "tool_calls")
        items = fields.get("tool_calls")
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise wrong_type("tool_calls", "the list of tool calls in a model's message")
        if len(items) > MAX_CALLS:
            raise Failure("too_large", f"At most {MAX_CALLS} tool calls may come at once")
        format, wanted = _tool_calls(items, _options(request, _OPTIONS)[0])
        selection = of_query(request.scope.query_string)
        shared = new_call(request, caller, "chat", Name("tool", None), None, fields.get("context"))
        intake.apply_bounds(shared, fields)
        key = key_of(request)
        keyed = await self._keyed(request, key, shared, wanted) if key else None
        running = [
            self._answer(one, shared, format, selection, keyed[index] if keyed else None)
            for index, one in enumerate(wanted)
        ]
        done = [await running[0]] if len(running) == 1 else await tasks.gather(running)
        meta = {"trace_id": shared.request.trace_id, "calls": [answer.meta for answer in done]}
        return json_response({"messages": format.messages(done), "meta": meta})

    async def _keyed(
        self, request: Request, key: Key, shared: Call, wanted: list[ToolCall]
    ) -> list[KeyedCall]:
        """Each call is a run of its own. A model's ids are no part of what is asked."""
        batch = json_codec.digest([(one.name, one.arguments) for one in wanted])
        keys = [Key(f"{key.text}\n{index}", batch) for index in range(len(wanted))]
        await self.runs.check_keys(shared, keys)
        return [KeyedCall(self.runs, request, one) for one in keys]

    async def _answer(
        self,
        wanted: ToolCall,
        shared: Call,
        format: Format,
        selection: Selection,
        keyed: KeyedCall | None,
    ) -> Answer:
        call = msgspec.structs.replace(shared, span_id=trace.new_span_id())

        try:
            arguments = await chat_format.parse_arguments(wanted.arguments)
            call.amend(
                name=Name("tool", format.tool_name(wanted.name)), params=as_params(arguments)
            )
        except Failure as failure:
            outcome = self.dispatcher.refuse(call, failure.detached())
        else:
            text = wanted.arguments if type(wanted.arguments) is str else ""
            outcome = await self._outcome(call, text, selection, keyed)
        result = self.toolset.result_of(outcome)
        meta = answers.meta_of(call, result)
        if keyed:
            meta |= keyed.meta
        limit = result_limit(call.caller, outcome.target)
        if isinstance(result, Failure):
            blocks = wording.failure_blocks(result)
            blocks = cutting.cut(blocks, limit, is_error=True) if limit else blocks
            return Answer(wanted, blocks, True, meta | {"error": result.as_error()})
        blocks = wording.blocks_of(result)
        if result.size >= large_json.LARGE:
            await large_json.let_others_run()
        return Answer(wanted, cutting.cut(blocks, limit) if limit else blocks, False, meta)

    async def _outcome(
        self, call: Call, text: str, selection: Selection, keyed: KeyedCall | None
    ) -> Outcome:
        """Search's two tools need no `mode`, unless a real tool has their name."""
        name = call.request.name.text or ""
        is_indirect = name in mode.NAMES and (
            selection.is_search or not self.toolset.has(name, call.caller)
        )
        if is_indirect and (answered := await mode.answer(self.finder, call, selection)):
            return answered
        if call.request.name.text == approval_tool.NAME and self.approval.takes(call.caller):
            return await self.approval.answer(call)
        adapt = functools.partial(self._adapt, selection, call, text)
        return await (keyed.make(call, adapt) if keyed else self.dispatcher.call(call, adapt))

    def _adapt(
        self, selection: Selection, call: Call, text: str, target: Target, arguments: dict[str, Any]
    ) -> dict[str, Any]:
        selection.require(call.request.name.text or "", target)
        return self.toolset.restore(target, arguments, text)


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


def _search(request: Request) -> tuple[str, int] | None:
    """The query and the limit, if a search is asked for."""
    query = dict(parse_qsl(request.scope.query_string, keep_blank_values=True))
    if "q" not in query:
        if "limit" in query:
            raise Failure("invalid_request", "`limit` goes with `q`, the words to search for")
        return None
    limit = query.get("limit", str(DEFAULT_LIMIT))
    if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= MAX_LIMIT):
        raise wrong_type("limit", f"a whole number from 1 to {MAX_LIMIT}")
    return query["q"], int(limit)


def _options(request: Request, known: tuple[str, ...]) -> tuple[Format | None, bool]:
    """The format, if one is named, and whether strict mode is asked for."""
    query = request.query
    name, strict = query.get("format"), query.get("strict", "false").lower()
    if stray := next((key for key in query if key not in known), None):
        hint = did_you_mean(stray, known)
        raise Failure("invalid_request", f"Unknown query parameter {shorten(stray)!r}{hint}")
    if name is not None and name.lower() not in FORMATS:
        raise wrong_type("format", " or ".join(FORMATS))
    if strict not in _TRUTHS:
        raise wrong_type("strict", "true or false")
    return FORMATS[name.lower()] if name else None, _TRUTHS[strict]
