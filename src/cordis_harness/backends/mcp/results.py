"""What an MCP server's answer means: a Reply, or a Failure that says whether the call ran."""

from typing import Any

from cordis_harness.backends import errors
from cordis_harness.backends.loose import members
from cordis_harness.core import content
from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Delivery, Failure, violation
from cordis_protocol import json_codec, mcp, rpc

# Any other code may come from a tool that threw halfway through its work.
_CODES_BEFORE_RUNNING = (
    rpc.PARSE_ERROR,
    mcp.HEADER_MISMATCH,
    mcp.MISSING_CAPABILITY,
    mcp.UNSUPPORTED_VERSION,
    mcp.URL_ELICITATION_REQUIRED,
)
# SDKs send these for a tool's malformed result, or pass on the refusal of a request that the tool
# made, and some give them an HTTP status of 400 or 404.
_CODES_OF_ANY_STAGE = (rpc.INVALID_REQUEST, rpc.METHOD_NOT_FOUND, rpc.INVALID_PARAMS)
_RESULT_FIELDS = ("content", "structuredContent", "isError", "resultType", "_meta")
_LONG_MESSAGE = 1000  # a failure's own message is cut, so a long one travels as content too


def refusal_of(error: Any, http_status: int | None = None) -> Failure:
    """From a JSON-RPC error. SDKs send -32603 for whatever a tool throws, so none is an outage."""
    failure = errors.rpc_failure(error, refused=True, http_status=http_status)
    if failure.kind != "plugin_error":
        return failure
    if len(failure.message) > _LONG_MESSAGE:
        failure = failure.replace({"content": [content.text_block(failure.message)]})
    was_turned_away = failure.code in _CODES_BEFORE_RUNNING or (
        400 <= (http_status or 0) < 500 and failure.code not in _CODES_OF_ANY_STAGE
    )
    return failure if was_turned_away else failure.replace(delivery=Delivery.UNKNOWN)


def reply_of(
    result: dict[str, Any], size: int, *, has_output_schema: bool, text_is_json: bool
) -> Reply:
    """From the result of `tools/call`. Raises Failure."""
    blocks = result.get("content") or []
    if type(blocks) is not list or not all(map(_is_block, blocks)):
        raise violation("its `content` is not a list of content blocks")
    value, meta = result.get("structuredContent"), own_meta(result)
    if result.get("isError"):
        raise errors.plugin_error(
            content.text_in(blocks) or "The tool reported an error",
            refused=True,
            code=rpc.INVALID_PARAMS,
            details=value,
            content=blocks or None,
            result_meta=meta,
        )
    # Some servers write null for "none", so it is a value only where a schema allows it.
    if value is None and not (has_output_schema and "structuredContent" in result):
        if not blocks and (other := {k: v for k, v in result.items() if k not in _RESULT_FIELDS}):
            return Reply(other.get("toolResult", other), size, result_meta=meta)
        value = _json_in(blocks) if text_is_json else content.text_in(blocks)
    return Reply(value, size, blocks, result_meta=meta)


def _json_in(blocks: list[content.Block]) -> Any:
    text = content.text_in([block for block in blocks if block["type"] == "text"] or blocks)
    try:
        return json_codec.decode(text.encode(), repair=True)
    except json_codec.JsonError as error:
        raise violation(f"its text is not JSON ({error})") from None


def _is_block(block: Any) -> bool:
    kind = block.get("type") if type(block) is dict else None
    return type(block.get("text")) is str if kind == "text" else type(kind) is str


def own_meta(result: dict[str, Any]) -> dict[str, Any] | None:
    """Less the keys that are about one hop, such as the name of the server that answered."""
    if "_meta" not in result:
        return None
    meta = members(result, "_meta")
    return {k: v for k, v in meta.items() if not k.startswith(mcp.HOP_META_PREFIXES)} or None
