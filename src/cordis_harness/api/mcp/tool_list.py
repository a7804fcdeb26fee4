"""`tools/list`, in pages."""

import operator
from typing import Any

from cordis_harness.api.mcp import messages
from cordis_harness.api.mcp.messages import Message
from cordis_harness.api.mcp.tool_calls import ToolCalls
from cordis_harness.core.principal import Caller
from cordis_harness.toolset import mcp_format
from cordis_harness.toolset.search import mode
from cordis_harness.toolset.selection import Selection

_AFTER = "after:"  # and the last tool's name. It holds no state, so any gateway can go on from it


async def listed(
    calls: ToolCalls, message: Message, caller: Caller, selection: Selection
) -> dict[str, Any]:
    """Raises Failure."""
    cursor = message.params.get("cursor")
    if cursor is not None and (selection.is_search or not str(cursor).startswith(_AFTER)):
        raise messages.bad_params("There is no such cursor; list again from the start")
    entry = operator.methodcaller("view", mcp_format.listing, message.modern)
    if selection.is_search:
        return {
            "tools": mode.listing(calls.finder, entry)
            + calls.approval.listing(caller, selection, entry)
        }
    after = (cursor or "").removeprefix(_AFTER)
    tools, last = await calls.toolset.page(caller, entry, selection, after)
    if cursor is None:  # some clients read only the first page
        tools += calls.approval.listing(caller, selection, entry)
    return {"tools": tools, "nextCursor": _AFTER + last} if last else {"tools": tools}
