"""The JSON-RPC 2.0 dialect between the gateway and a plugin."""

from typing import Any

from cordis_protocol import json_codec

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
SERVER_ERROR = -32000
# Reserved by Cordis, within JSON-RPC's range for server errors.
OUTPUT_VIOLATION = -32090
DEADLINE_EXCEEDED = -32091
TOKEN_REFUSED = -32092

CONTEXT_HEADER = "cordis-context"
PROGRESS = "progress"  # the one notification, which comes before the answer in an event stream
META_PARAMS = ("timeout_ms", "retry_count", "circuit_breaker_key")


def is_failure(code: int) -> bool:
    """Whether the code blames the plugin. Any other code refuses this one request."""
    return code == INTERNAL_ERROR or -32099 <= code <= SERVER_ERROR


def result_message(request_id: Any, result: Any) -> bytes:
    return json_codec.encode({"jsonrpc": "2.0", "result": result, "id": request_id})


def error_message(request_id: Any, code: int, message: str, data: Any = None) -> bytes:
    error = {"code": code, "message": message} | ({} if data is None else {"data": data})
    return json_codec.encode({"jsonrpc": "2.0", "error": error, "id": request_id})
