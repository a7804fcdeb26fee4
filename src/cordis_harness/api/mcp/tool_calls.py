"""`tools/call`."""

from dataclasses import dataclass
from typing import Any

from cordis_harness.api import answers
from cordis_harness.api.envelope import new_call, parse_json
from cordis_harness.api.mcp import messages, revisions
from cordis_harness.api.mcp.messages import Message
from cordis_harness.core.call import Call, Name, Progress, Reply
from cordis_harness.core.failure import Failure, wrong_type
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Dispatch, Target
from cordis_harness.policies import intake
from cordis_harness.toolset import mcp_cutting, mcp_format, wording
from cordis_harness.toolset.search import mode
from cordis_harness.toolset.search.finder import Finder
from cordis_harness.toolset.selection import of_query
from cordis_harness.toolset.tool import result_limit
from cordis_harness.toolset.tools import Toolset
from cordis_protocol import large_json, mcp, rpc
from cordis_runtime.http import JSON_HEADERS, Request, Response

_CONTEXT = "cordis/context"
_BOUNDS = {f"cordis/{name}": name for name in rpc.META_PARAMS}


@dataclass
class ToolCalls:
    dispatch: Dispatch
    toolset: Toolset
    finder: Finder

    async def answer(
        self, message: Message, request: Request, caller: Caller, progress: Progress | None = None
    ) -> Response:
        """Raises Failure for a message that makes no call."""
        name = message.params.get("name")
        if type(name) is not str:
            raise messages.bad_params("`name` must be the name of a tool")
        call = _new_call(name, message, request, caller)
        call.progress = progress
        selection = of_query(request.scope.query_string)
        is_indirect = selection.is_search and name in mode.NAMES

        def adapt(target: Target, arguments: dict[str, Any]) -> dict[str, Any]:
            selection.require(call.request.name.text or "", target)
            tool = self.toolset.of(target)
            params = tool.listed.restore(arguments)
            if message.modern and tool.mirrored and not selection.is_search:
                messages.check_mirrored(tool.mirrored, params, request.headers)
            return params

        answered = await mode.answer(self.finder, call, selection) if is_indirect else None
        outcome = answered or await self.dispatch.call(call, adapt)
        result, target = self.toolset.result_of(outcome), outcome.target
        own = answers.meta_of(call, result)
        meta = {**own.pop("result_meta", {}), "cordis/meta": own}
        answer: dict[str, Any]
        if isinstance(result, Reply) and target is None:  # a search
            answer = {"content": wording.blocks_of(result), "isError": False}
        elif isinstance(result, Reply):
            assert target
            answer = mcp_format.success(target, result, message.revision)
            if result.size >= large_json.LARGE:
                await large_json.let_others_run()  # it is about to be encoded again
        elif target is None and not is_indirect and result.kind in ("not_found", "invalid_request"):
            # A fault of protocol. Any other failure is a result, which the model reads.
            if result.kind == "not_found":
                result = result.replace(code=rpc.INVALID_PARAMS, status=200)
            return messages.error_response({"id": message.id}, result)
        else:
            answer = mcp_format.error(target.method if target else None, result, message.revision)
            meta |= result.data.get("result_meta", {})
            meta["cordis/error"] = result.replace({"content": None, "result_meta": None}).as_error()
        if limit := result_limit(caller, target):
            answer = mcp_cutting.cut(answer, result, limit)
        answer["content"] = revisions.fitted(answer["content"], message.revision)
        answer["_meta"] = meta
        return Response(200, message.result(answer), JSON_HEADERS)


def _new_call(name: str, message: Message, request: Request, caller: Caller) -> Call:
    meta = message.meta
    context = meta.get(_CONTEXT)
    if (fixed := request.headers.get(mcp.CONTEXT_HEADER)) and isinstance(context, dict | None):
        context = (context or {}) | _header_context(fixed)
    arguments = message.params.get("arguments")
    call = new_call(request, caller, "mcp", Name("tool", name), arguments, context, meta)
    if not meta.keys().isdisjoint(_BOUNDS):
        intake.apply_bounds(call, {bound: meta.get(key) for key, bound in _BOUNDS.items()})
    return call


def _header_context(value: str) -> dict[str, Any]:
    try:
        context = parse_json(mcp.decode_header(value).encode())
    except (Failure, ValueError):
        context = None
    if not isinstance(context, dict):
        raise wrong_type(mcp.CONTEXT_HEADER, "a JSON object")
    return context
