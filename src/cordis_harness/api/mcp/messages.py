"""One JSON-RPC request: its shape, its era, and the headers that must agree with it."""

from typing import Any

import msgspec

from cordis_harness.api import answers
from cordis_harness.api.mcp import sessions
from cordis_harness.backends.loose import members
from cordis_harness.core.failure import Failure
from cordis_protocol import __version__, mcp, rpc
from cordis_protocol.names import shorten
from cordis_runtime.http import JSON_HEADERS, Response

SERVER_INFO = {"name": "cordis", "version": __version__}
NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_ID_TYPES = (int, str)
# MCP reserves the range of the gateway's own codes, so over MCP those are moved out of it.
_RESERVED, _SHIFT = range(-32099, mcp.UNSUPPORTED_VERSION), 1000


class Message(msgspec.Struct):
    id: str | int | None  # None for a notification
    method: str
    params: dict[str, Any]
    meta: dict[str, Any]
    modern: bool
    revision: str
    modes: tuple[str, ...]  # of elicitation, as the client has declared them
    takes_tasks: bool = False

    def result(self, result: dict[str, Any], result_type: str = "complete") -> bytes:
        if self.modern:
            result["resultType"] = result_type
            result.setdefault("_meta", {})[mcp.META_SERVER_INFO] = SERVER_INFO
        return rpc.result_message(self.id, result)


def error_response(sent: Any, failure: Failure) -> Response:
    """`sent` is what the client sent, however malformed."""
    request_id = sent.get("id") if type(sent) is dict else None
    error = failure.as_error()
    if failure.code in _RESERVED:
        error["code"] += _SHIFT
    if "suggestion" in failure.data:  # clients show only the message
        error["message"] += f"; {failure.data['suggestion']}"
    known_id = request_id if type(request_id) in (str, int) else None
    return answers.response_of(failure, {"jsonrpc": "2.0", "id": known_id, "error": error})


def missing_capability(message: Message, failure: Failure) -> Response | None:
    """The modern era's own error, if a server needs what the client has not declared."""
    needed = members(failure.data.get("details")).get("requiredCapabilities")
    return _lacking(message, failure.message, needed) if message.modern and needed else None


def needs_tasks(message: Message) -> Response:
    return _lacking(message, "This needs the tasks extension", {"extensions": {mcp.TASKS: {}}})


def _lacking(message: Message, said: str, needed: Any) -> Response:
    data = {"requiredCapabilities": needed}
    body = rpc.error_message(message.id, mcp.MISSING_CAPABILITY, said, data)
    return Response(400, body, JSON_HEADERS)


def bad_params(message: str, status: int = 200) -> Failure:
    return Failure("invalid_request", message, code=rpc.INVALID_PARAMS, status=status)


def read(sent: Any, headers: Any) -> Message:
    """Raises Failure."""
    if type(sent) is not dict or sent.get("jsonrpc") != "2.0":
        raise Failure("invalid_request", 'A message is an object with "jsonrpc": "2.0"')
    if type(method := sent.get("method")) is not str:
        raise Failure("invalid_request", "`method` must be a string")
    if type(request_id := sent.get("id")) not in _ID_TYPES and "id" in sent:
        raise Failure("invalid_request", "`id` must be a string or an integer")
    if type(params := sent.get("params")) is not dict:
        params = _absent(params)
    if type(meta := params.get("_meta")) is not dict:
        meta = _absent(meta)
    version = headers.get(mcp.VERSION_HEADER)
    if version != mcp.MODERN and mcp.META_VERSION not in meta:
        if version is not None and version not in mcp.LEGACY:
            raise _unsupported(version, [mcp.MODERN, *mcp.LEGACY])
        revision, modes = sessions.settled_in(headers)
        return Message(request_id, method, params, meta, False, version or revision, modes)
    message = Message(request_id, method, params, meta, True, mcp.MODERN, ())
    if request_id is not None:
        declared = _checked_capabilities(message, version, headers)
        if "elicitation" in declared:
            message.modes = mcp.elicitation_modes(declared)
        if type(extensions := declared.get("extensions")) is dict:
            message.takes_tasks = type(extensions.get(mcp.TASKS)) is dict
    return message


def check_mirrored(mirrored: mcp.Mirrored, arguments: Any, headers: Any) -> None:
    expected = mcp.param_headers(mirrored, arguments)
    for header in mirrored:
        _check_header(headers, header, _decoded(expected.get(header)))


def _absent(given: Any) -> dict[str, Any]:
    if given is not None:
        raise bad_params("`params` and its `_meta` must be objects", 400)
    return {}


def _checked_capabilities(message: Message, version: str | None, headers: Any) -> dict[str, Any]:
    """Those that a modern request declares. The order of the checks is the protocol's."""
    method, asked = message.method, message.meta.get(mcp.META_VERSION)
    declared = message.meta.get(mcp.META_CLIENT_CAPABILITIES)
    if type(asked) is not str or type(declared) is not dict:
        needed = f"{mcp.META_VERSION!r} and {mcp.META_CLIENT_CAPABILITIES!r}"
        raise bad_params(f"`params._meta` needs {needed}", 400)
    if version != asked:
        raise _mismatch(mcp.VERSION_HEADER)
    if headers.get(mcp.METHOD_HEADER) != method:
        raise _mismatch(mcp.METHOD_HEADER)
    if named_by := mcp.ALL_NAMED_BY.get(method):
        _check_header(headers, mcp.NAME_HEADER, message.params.get(named_by))
    if asked != mcp.MODERN:
        raise _unsupported(asked, [mcp.MODERN])
    return declared


def _check_header(headers: Any, name: str, expected: Any) -> None:
    try:
        agrees = _decoded(headers.get(name)) == expected
    except ValueError:
        agrees = False
    if not agrees:
        raise _mismatch(name)


def _decoded(value: str | None) -> str | None:
    return value and mcp.decode_header(value)


def _mismatch(header: str) -> Failure:
    message = f"The header {header} is missing, or differs from the body"
    return Failure("invalid_request", message, code=mcp.HEADER_MISMATCH)


def _unsupported(version: str, supported: list[str]) -> Failure:
    return Failure(
        "invalid_request",
        "Unsupported protocol version",
        code=mcp.UNSUPPORTED_VERSION,
        supported=supported,
        requested=shorten(version),
    )
