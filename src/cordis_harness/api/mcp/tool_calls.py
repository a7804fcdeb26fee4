"""`tools/call`."""

import functools
from dataclasses import dataclass
from typing import Any

from cordis_harness.api import approval_tool
from cordis_harness.api.mcp import messages
from cordis_harness.api.mcp.exchange import Exchange
from cordis_harness.api.mcp.rounds import Ended, Rounds
from cordis_harness.api.mcp.tasks import Tasks, as_task
from cordis_harness.api.mcp.tool_results import ToolResults
from cordis_harness.api.runs import KeyedCall, as_key, key_of
from cordis_harness.core.call import Call, Name, Reply
from cordis_harness.core.target import Target
from cordis_harness.runs.runs import Key, Runs
from cordis_harness.toolset.search import mode
from cordis_harness.toolset.search.finder import Finder
from cordis_harness.toolset.selection import Selection, of_query
from cordis_harness.toolset.tools import Toolset
from cordis_protocol import large_json, rpc
from cordis_runtime.http import JSON_HEADERS, Response

_KEY = "cordis/idempotency_key"
_OF_PROTOCOL = ("not_found", "invalid_request")  # any other failure is a result, for the model


@dataclass
class ToolCalls:
    rounds: Rounds
    tasks: Tasks
    results: ToolResults
    approval: approval_tool.ApprovalTool
    toolset: Toolset
    finder: Finder
    runs: Runs

    async def answer(self, exchange: Exchange) -> Response:
        """Raises Failure for a message that makes no call."""
        message, request, caller = exchange.message, exchange.request, exchange.caller
        name = message.params.get("name")
        if type(name) is not str:
            raise messages.bad_params("`name` must be the name of a tool")
        call = exchange.new_call(Name("tool", name), message.params.get("arguments"))
        selection = of_query(request.scope.query_string)
        adapt = functools.partial(self._adapt, exchange, selection, call)
        is_indirect = selection.is_search and name in mode.NAMES
        answered = await mode.answer(self.finder, call, selection) if is_indirect else None
        if call.request.name.text == approval_tool.NAME and self.approval.takes(caller):
            answered, is_indirect = await self.approval.answer(call), True
        keyed = None
        if answered:
            ended: Ended = answered
        elif _KEY in message.meta or "idempotency-key" in request.headers:
            keyed = KeyedCall(self.runs, request, _key_of(exchange))
            ended = await keyed.make(call, adapt)
            if message.takes_tasks and keyed.run and not keyed.run.has_ended:
                return as_task(exchange, keyed.run)
        elif message.takes_tasks:
            ended = await self.tasks.call(exchange, call, adapt)
        else:  # `Rounds.call`, less a frame that each of the call's waits would pass through
            asked = call.request
            ended = await self.rounds.begin(exchange, call, adapt)
            if call.dialogue and call.dialogue.questions:
                ended = await self.rounds.finish(exchange, asked, adapt, ended)
        if isinstance(ended, Response):
            return ended
        result, target = ended.result, ended.target
        if not isinstance(result, Reply):
            if target is None and not is_indirect and result.kind in _OF_PROTOCOL:
                if result.kind == "not_found":
                    result = result.replace(code=rpc.INVALID_PARAMS, status=200)
                return messages.error_response({"id": message.id}, result)
            if refusal := messages.missing_capability(message, result):
                return refusal
        answer = self.results.of(exchange, exchange.last_call or call, ended)
        if keyed:
            answer["_meta"]["cordis/meta"] |= keyed.meta
        if isinstance(result, Reply) and result.size >= large_json.LARGE:
            await large_json.let_others_run()  # it is about to be encoded again
        for block in answer["content"]:
            if block["type"] != "text":
                await self.results.fit_blocks(exchange, target, answer)
                break
        return Response(200, message.result(answer), JSON_HEADERS)

    def _adapt(
        self, exchange: Exchange, selection: Selection, call: Call, target: Target, arguments: Any
    ) -> dict[str, Any]:
        if selection.include:
            selection.require(call.request.name.text or "", target)
        tool = self.toolset.of(target)
        params = tool.listed.restore(arguments)
        if tool.mirrored and exchange.message.modern and not selection.is_search:
            messages.check_mirrored(tool.mirrored, params, exchange.request.headers)
        return params


def _key_of(exchange: Exchange) -> Key:
    """The call's own outranks the header, which a client may send with every request."""
    own = exchange.message.meta.get(_KEY)
    return (own is None and key_of(exchange.request)) or as_key(own)
