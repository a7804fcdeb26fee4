"""Tools and their results as MCP has them. The legacy era allows only objects as structure."""

import copy
from typing import Any

import msgspec

from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Failure
from cordis_harness.toolset import wording
from cordis_harness.toolset.tools import Tool
from cordis_protocol import json_codec, mcp
from cordis_protocol.contract import Method
from cordis_protocol.subschemas import subschemas


def listing(tool: Tool, modern: bool) -> msgspec.Raw:
    entry = {
        "name": tool.name,
        "title": tool.target.id,
        "description": tool.description,
        "inputSchema": _input_schema(tool),
        "annotations": {"idempotentHint": tool.target.idempotent},
    }
    if _lists_output(tool.method, modern):
        entry["outputSchema"] = _without_boolean_properties(tool.method.output.published)
    return msgspec.Raw(json_codec.encode(entry))


def success(method: Method, reply: Reply, modern: bool) -> dict[str, Any]:
    result: dict[str, Any] = {"content": wording.blocks_of(reply), "isError": False}
    if (reply.fallback or reply.violation) and not method.output.accepts(reply.value):
        result["isError"] = True  # a client would refuse it, and the model would never learn why
    elif type(reply.value) is dict or _lists_output(method, modern):
        result["structuredContent"] = reply.value
    return result


def error(failure: Failure) -> dict[str, Any]:
    return {"content": [wording.text_block(wording.failure_text(failure))], "isError": True}


def _lists_output(method: Method, modern: bool) -> bool:
    schema = method.output.source
    return bool(schema) and isinstance(schema, dict) and (modern or schema.get("type") == "object")


def _input_schema(tool: Tool) -> dict[str, Any]:
    schema = _without_boolean_properties(tool.method.input.published) | {"type": "object"}
    misused = not tool.mirrored and any(mcp.HEADER_KEYWORD in s for _, s in subschemas(schema))
    if misused:  # clients would drop the tool
        schema = copy.deepcopy(schema)
        for _, inner in subschemas(schema):
            inner.pop(mcp.HEADER_KEYWORD, None)
    return schema


def _without_boolean_properties(schema: dict[str, Any]) -> dict[str, Any]:
    """For one of these, the TypeScript client refuses the whole list."""
    if "properties" not in schema:
        return schema
    spelt_out: dict[str, Any] = {
        name: {} if inner is True else {"not": {}} if inner is False else inner
        for name, inner in schema["properties"].items()
    }
    return schema | {"properties": spelt_out}
