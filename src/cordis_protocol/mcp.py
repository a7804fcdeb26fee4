"""Facts of the Model Context Protocol's wire format, for its servers and its clients.

The modern era is stateless: every request names its revision. The legacy era starts with
`initialize`.
"""

import base64
import re
from typing import Any

from cordis_protocol import json_codec
from cordis_protocol.subschemas import subschemas

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")  # newest first
ASSUMED = "2025-03-26"  # for a client that names no revision

META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META_CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
META_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
META_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
META_PROGRESS_TOKEN = "progressToken"
# Keys that describe one exchange, and so are not relayed.
HOP_META_PREFIXES = ("io.modelcontextprotocol/", "cordis/")

VERSION_HEADER = "mcp-protocol-version"
METHOD_HEADER = "mcp-method"
NAME_HEADER = "mcp-name"
PARAM_HEADER_PREFIX = "mcp-param-"
SESSION_HEADER = "mcp-session-id"
LAST_EVENT_HEADER = "last-event-id"
ACCEPT = "application/json, text/event-stream"
# On an input property, it asks clients to repeat the argument in an `Mcp-Param-` header.
HEADER_KEYWORD = "x-mcp-header"
# Ours: a caller's context, from a client that can set a header but nothing in `_meta`.
CONTEXT_HEADER = "cordis-caller-context"
# Ours: from a client with a session, which cancels a request by leaving all the same.
LEAVING_CANCELS_HEADER = "cordis-leaving-cancels"

LIST_CHANGED = "notifications/tools/list_changed"
LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
ELICIT = "elicitation/create"
ELICITED = "notifications/elicitation/complete"  # 2025-11-25 only
ELICITATION_MODES = ("form", "url")
# The param that `Mcp-Name` repeats. Only these requests may be answered with `input_required`.
NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
TASKS = "io.modelcontextprotocol/tasks"  # an extension
TASK_METHODS = ("tasks/get", "tasks/update", "tasks/cancel")
ALL_NAMED_BY = NAMED_BY | dict.fromkeys(TASK_METHODS, "taskId")

HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
RESOURCE_NOT_FOUND = -32002  # legacy only
URL_ELICITATION_REQUIRED = -32042  # 2025-11-25 only

# Header name: the names that lead from the arguments to its value.
Mirrored = dict[str, tuple[str | int, ...]]

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)


def encode_header(text: str) -> str:
    """A header value: the text itself if a header can carry it exactly, else base64."""
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    if is_plain and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def decode_header(value: str) -> str:
    """The text in a header value. Raises ValueError for invalid base64."""
    wrapped = "?" in value and _WRAPPED.fullmatch(value)
    return base64.b64decode(wrapped[1], validate=True).decode() if wrapped else value


def mirrored_params(input_schema: Any) -> Mirrored:
    """The arguments that travel in headers too. None do if the schema misuses the keyword."""
    mirrored: Mirrored = {}
    for steps, schema in subschemas(input_schema):
        if HEADER_KEYWORD in schema:
            token = schema[HEADER_KEYWORD]
            header = f"{PARAM_HEADER_PREFIX}{token}".lower()
            if (
                not (isinstance(token, str) and _TOKEN.fullmatch(token))
                or header in mirrored
                or set(steps[::2]) != {"properties"}
                or schema.get("type") not in ("string", "integer", "boolean")
            ):
                return {}
            mirrored[header] = steps[1::2]
    return mirrored


def misuses_header_keyword(input_schema: Any) -> bool:
    """Clients of the modern era must then leave the tool out, over HTTP."""
    has_keyword = any(HEADER_KEYWORD in schema for _, schema in subschemas(input_schema))
    return has_keyword and not mirrored_params(input_schema)


def param_headers(mirrored: Mirrored, arguments: Any) -> dict[str, str]:
    """The headers for mirrored arguments. One that is absent, null or no scalar has none."""
    headers = {}
    for header, names in mirrored.items():
        value = arguments
        for name in names:
            value = value.get(name) if isinstance(value, dict) else None
        if isinstance(value, str):
            headers[header] = encode_header(value)
        elif not isinstance(value, dict | list | None):
            headers[header] = json_codec.encode(value).decode().removesuffix(".0")
    return headers


def elicitation_modes(capabilities: Any) -> tuple[str, ...]:
    """Those that a client declares. To name none is to declare forms."""
    declared = capabilities.get("elicitation") if type(capabilities) is dict else None
    if type(declared) is not dict:
        return ()
    return tuple(mode for mode in ELICITATION_MODES if mode in declared) or ("form",)


def capabilities_for(modes: tuple[str, ...]) -> dict[str, Any]:
    return {"elicitation": {mode: {} for mode in modes}} if modes else {}


def mode_of(question: dict[str, Any]) -> str:
    return str(question.get("mode") or "form")


def notification(method: str, params: dict[str, Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "method": method, "params": params}
