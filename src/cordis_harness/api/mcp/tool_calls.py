"""`tools/call`."""

from dataclasses import dataclass
from typing import Any

from cordis_harness.api import answers
from cordis_harness.api.mcp import messages, revisions
from cordis_harness.api.mcp.directory import Directory
from cordis_harness.api.mcp.exchange import Exchange
from cordis_harness.api.mcp.rounds import Rounds
from cordis_harness.core.call import Name, Reply
from cordis_harness.core.target import Target
from cordis_harness.toolset import mcp_cutting, mcp_format, wording
from cordis_harness.toolset.search import mode
from cordis_harness.toolset.search.finder import Finder
from cordis_harness.toolset.selection import of_query
from cordis_harness.toolset.tool import result_limit
from cordis_harness.toolset.tools import Toolset
from cordis_protocol import large_json, rpc
from cordis_runtime.http import JSON_HEADERS, Response

_WITH_URIS = ("resource", "resource_link")


@dataclass
class ToolCalls:
    rounds: Rounds
    directory: Directory
    toolset: Toolset
    finder: Finder

    async def answer(self, exchange: Exchange) -> Response:
        """Raises Failure for a message that makes no call."""
        message, request, caller = exchange.message, exchange.request, exchange.caller
        name = message.params.get("name")
        if type(name) is not str:
            raise messages.bad_params("`name` must be the name of a tool")
        call = exchange.new_call(Name("tool", name), message.params.get("arguments"))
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
        ended = answered or await self.rounds.call(exchange, call, adapt)
        if isinstance(ended, Response):
            return ended
        result, target = self.toolset.result_of(ended), ended.target
        own = answers.meta_of(exchange.last_call or call, result)
        meta = own.pop("result_meta").copy() if "result_meta" in own else {}
        meta["cordis/meta"] = own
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
        elif refusal := messages.missing_capability(message, result):
            return refusal
        else:
            answer = mcp_format.error(target.method if target else None, result, message.revision)
            meta |= result.data.get("result_meta", {})
            meta["cordis/error"] = result.replace({"content": None, "result_meta": None}).as_error()
        if limit := result_limit(caller, target):
            answer = mcp_cutting.cut(answer, result, limit)
        for block in answer["content"]:  # after the cut, which may make the blocks anew
            if block["type"] != "text":
                answer["content"] = await self._shown(exchange, target, answer["content"])
                break
        answer["_meta"] = meta
        return Response(200, message.result(answer), JSON_HEADERS)

    async def _shown(
        self, exchange: Exchange, target: Target | None, blocks: list[Any]
    ) -> list[Any]:
        """The blocks as this client can take them."""
        if target and any(block["type"] in _WITH_URIS for block in blocks):
            blocks = await self.directory.with_shown_links(exchange, target.plugin, blocks)
        return revisions.fitted(blocks, exchange.message.revision)
