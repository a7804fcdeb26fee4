"""Tools and their results as MCP has them. The legacy era allows only objects as structure."""

import copy
from typing import Any

import msgspec

from cordis_harness.core import content
from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Target
from cordis_harness.toolset import mcp_labels, wording
from cordis_harness.toolset.tools import Tool
from cordis_protocol import json_codec, mcp
from cordis_protocol.contract import Method
from cordis_protocol.subschemas import subschemas

_STRUCTURE_SINCE = "2025-06-18"


def listing(tool: Tool, modern: bool) -> msgspec.Raw:
    entry = {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": _input_schema(tool, modern),
        **mcp_labels.of_tool(tool.target),
    }
    if _lists_output(tool.target, modern):
        entry["outputSchema"] = tool.listed.output_schema()
    return msgspec.Raw(json_codec.encode(entry))


def success(target: Target, reply: Reply, revision: str) -> dict[str, Any]:
    method, value, blocks = target.method, reply.value, reply.content
    modern = revision == mcp.MODERN
    if reply.fallback and not method.output.accepts(value):
        # A client would refuse it, and the model would never learn why.
        return {"content": wording.blocks_of(reply), "isError": True}
    if type(value) is dict:
        value = msgspec.Raw(text := json_codec.encode(value))  # once, for both its places
        shown = wording.blocks_of(reply, beside_value=revision >= _STRUCTURE_SINCE, text=text)
        return {"content": shown, "isError": False, "structuredContent": value}
    is_text = blocks is not None and type(value) is str and value == content.text_in(blocks)
    if not modern:
        is_structured = False
    elif is_text:
        is_structured = _lists_output(target, modern) and method.output.accepts(value)
    else:
        is_structured = blocks is not None or _lists_output(target, modern)
    shown = wording.blocks_of(reply, beside_value=is_text or is_structured)
    result = {"content": shown, "isError": False}
    return result | {"structuredContent": value} if is_structured else result


def error(method: Method | None, failure: Failure, revision: str) -> dict[str, Any]:
    details = failure.data.get("details")
    is_structured = bool(
        "content" in failure.data
        and type(details) is dict
        and revision >= _STRUCTURE_SINCE
        and method
        and method.output.accepts(details)  # some clients check it even in an error
    )
    blocks = wording.failure_blocks(failure, beside_details=is_structured)
    result = {"content": blocks, "isError": True}
    return result | {"structuredContent": details} if is_structured else result


def _lists_output(target: Target, modern: bool) -> bool:
    schema = target.lists_output and target.method.output.source
    return bool(schema) and isinstance(schema, dict) and (modern or schema.get("type") == "object")


def _input_schema(tool: Tool, modern: bool) -> dict[str, Any]:
    schema = tool.listed.input_schema(keeps_all_of=modern)  # that revision asks for it
    misused = not tool.mirrored and any(mcp.HEADER_KEYWORD in s for _, s in subschemas(schema))
    if misused:  # clients would drop the tool
        schema = copy.deepcopy(schema)
        for _, inner in subschemas(schema):
            inner.pop(mcp.HEADER_KEYWORD, None)
    return schema
