"""A call's outcome as the result of `tools/call`."""

from dataclasses import dataclass
from typing import Any

from cordis_harness.api import answers
from cordis_harness.api.mcp import revisions
from cordis_harness.api.mcp.directory import Directory
from cordis_harness.api.mcp.exchange import Exchange
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.target import Outcome, Target
from cordis_harness.toolset import mcp_cutting, mcp_format, wording
from cordis_harness.toolset.tool import result_limit
from cordis_harness.toolset.tools import Toolset

_WITH_URIS = ("resource", "resource_link")


@dataclass
class ToolResults:
    directory: Directory
    toolset: Toolset

    def of(self, exchange: Exchange, call: Call, outcome: Outcome) -> dict[str, Any]:
        """Unless all its blocks are text, it must go through `fit_blocks`."""
        result, target = self.toolset.result_of(outcome), outcome.target
        revision, own = exchange.message.revision, answers.meta_of(call, result)
        meta = own.pop("result_meta").copy() if "result_meta" in own else {}
        meta["cordis/meta"] = own
        answer: dict[str, Any]
        if not isinstance(result, Reply):
            answer = mcp_format.error(target.method if target else None, result, revision)
            meta |= result.data.get("result_meta", {})
            meta["cordis/error"] = result.replace({"content": None, "result_meta": None}).as_error()
        elif target:
            answer = mcp_format.success(target, result, revision)
        else:  # a search, or a run whose tool has gone
            answer = {"content": wording.blocks_of(result), "isError": False}
        if limit := result_limit(exchange.caller, target):
            answer = mcp_cutting.cut(answer, result, limit)
        answer["_meta"] = meta
        return answer

    async def fit_blocks(
        self, exchange: Exchange, target: Target | None, answer: dict[str, Any]
    ) -> None:
        """Makes them such as this client can take."""
        blocks = answer["content"]
        if target and any(block["type"] in _WITH_URIS for block in blocks):
            blocks = await self.directory.with_shown_links(exchange, target.plugin, blocks)
        answer["content"] = revisions.fitted(blocks, exchange.message.revision)
