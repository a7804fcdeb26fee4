"""A plugin's HTTP endpoints: JSON-RPC on `/`, health, description and error messages."""

import logging
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import msgspec

from cordis_protocol import json_codec, rpc, sse, trace
from cordis_runtime.call_record import CallRecord
from cordis_runtime.http import JSON_HEADERS, HttpError, Request, Response, json_response
from cordis_runtime.logs import LogWriter
from cordis_sdk import exact
from cordis_sdk.context import Context, Listener, current_context
from cordis_sdk.errors import CordisError
from cordis_sdk.health import Health
from cordis_sdk.methods import Methods
from cordis_sdk.progress import with_progress
from cordis_sdk.verify import TokenVerifier

if TYPE_CHECKING:
    from cordis_runtime.otlp import SpanSender

log = logging.getLogger("cordis.sdk")
ErrorHandler = Callable[[str, Context], Awaitable[str | None]]

_USER_MESSAGES = {
    "INVALID_PARAMS": "{} did not get the input that it needs.",
    "TIMEOUT": "{} took too long to answer.",
}


class Endpoints:
    def __init__(
        self,
        methods: Methods,
        health: Health,
        state: Any,
        error_handler: ErrorHandler | None,
        verifier: TokenVerifier,
        log_writer: LogWriter,
        spans: "SpanSender | None" = None,
    ) -> None:
        self._contract = contract = methods.contract
        self._methods = methods
        self._health = health
        self._state = state
        self._error_handler = error_handler
        self._verifier = verifier
        self._log_writer = log_writer
        self._spans = spans
        self._description = json_response(
            msgspec.structs.replace(contract.spec, protocol="jsonrpc")
        )

    async def __call__(self, request: Request) -> Response | None:
        if not self._verifier.has_key and "origin" in request.headers:
            return json_response({"error": "web pages may not call a plugin that has no key"}, 403)
        match request.scope.method, request.scope.path:
            case "POST", "/":
                if sse.CONTENT_TYPE in request.headers.get("accept", ""):
                    return await with_progress(request, self._rpc)
                return await self._rpc(request)
            case "HEAD", "/":
                return Response(200, b"", [])
            case "GET" | "HEAD", "/health":
                return json_response(await self._health.report())
            case "GET", "/describe":
                return self._description
            case "POST", "/handle_error":
                return await self._handle_error(request)
        return json_response({"error": "not found"}, 404)

    async def _rpc(self, request: Request, listener: Listener | None = None) -> Response:
        request_id, status = None, 200
        try:
            message, has_long_numbers = exact.decode(await request.body())
            request_id = _request_id(message)
            name, params = _method_and_params(message)
            claims = await self._verifier.claims(request.headers.get(rpc.CONTEXT_HEADER), name)
            context = self._context(request, name, claims)
            context.listener = listener
            result = msgspec.Raw(await self._call(params, context, has_long_numbers))
            return Response(200, rpc.result_message(request_id, result), JSON_HEADERS)
        except HttpError as error:
            status = 429 if error.status == 503 else error.status  # 429 says "did not run"
            body = rpc.error_message(None, rpc.INVALID_REQUEST, str(error))
        except json_codec.JsonError as error:
            body = rpc.error_message(None, rpc.PARSE_ERROR, f"Parse error: {error}")
        except CordisError as error:
            status = 401 if error.code == rpc.TOKEN_REFUSED else 200
            body = rpc.error_message(request_id, error.code, error.message, error.data)
        return Response(status, body, JSON_HEADERS)

    async def _call(
        self, params: dict[str, Any], context: Context, has_long_numbers: bool
    ) -> bytes:
        method = self._methods.find(context.method)
        started = time.monotonic()
        timeout_ms = params.pop("timeout_ms", None)
        if type(timeout_ms) in (int, float, Decimal):
            context.deadline = started + float(max(min(timeout_ms, 1e12), 0)) / 1000
        context.retry_count = params.pop("retry_count", None)
        context.circuit_breaker_key = params.pop("circuit_breaker_key", None)
        current_context.set(context)
        status, code = "cancelled", None
        try:
            result = await self._methods.run(method, params, context, has_long_numbers)
            status = "success"
            return result
        except CordisError as error:
            status, code = "error", error.code
            raise
        finally:
            self._record(context, status, code, time.monotonic() - started)

    async def _handle_error(self, request: Request) -> Response:
        query = request.query
        try:
            token = query.get("context_token") or request.headers.get(rpc.CONTEXT_HEADER)
            claims = await self._verifier.claims(token)
        except CordisError as error:
            return json_response({"error": error.message}, 401)
        code = query.get("error_code", "")
        context = self._context(request, claims.get("capability", ""), claims)
        try:
            own = await self._error_handler(code, context) if self._error_handler else None
        except Exception:
            log.exception("the error handler failed")
            own = None
        usual = _USER_MESSAGES.get(code, "{} could not complete the request.")
        return json_response({"user_message": own or usual.format(self._contract.name)})

    def _context(self, request: Request, method: str, claims: dict[str, Any]) -> Context:
        trace_id, parent, sampled = trace.parse_traceparent(request.headers.get("traceparent"))
        if claims.get("trace_id", trace_id) != trace_id:  # the token's may be no W3C id at all
            trace_id, parent, sampled = claims["trace_id"], None, False
        span_id = trace.new_span_id()
        return Context(
            method, trace_id, span_id, claims, None, None, None, parent, sampled, self._state,
            None, request.headers, self._spans is not None,
        )  # fmt: skip

    def _record(self, context: Context, status: str, code: int | None, duration_s: float) -> None:
        record = CallRecord(
            "INFO", datetime.now(UTC), "call", self._contract.name, context.method,
            context.trace_id, context.span_id, context.parent_span_id,
            status, int(duration_s * 1e6) / 1000, code=code,
        )  # fmt: skip
        if log.isEnabledFor(logging.INFO):
            self._log_writer.write(record)
        if self._spans and context.sampled:
            self._spans.send(record)


def _request_id(message: Any) -> Any:
    if type(message) is not dict:
        raise _invalid("send one JSON-RPC object; batches are not supported")
    if "id" not in message:
        raise _invalid("`id` is missing; notifications are not supported")
    if type(message["id"]) in (bool, list, dict):
        raise _invalid("`id` must be a string or a number")
    return message["id"]


def _method_and_params(message: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    name, params = message.get("method"), message.get("params", {})
    if message.get("jsonrpc") != "2.0":
        raise _invalid('`jsonrpc` must be "2.0"')
    if type(name) is not str:
        raise _invalid("`method` must be a string")
    if type(params) is list:
        raise CordisError(rpc.INVALID_PARAMS, "Invalid params: send them by name, in an object")
    if type(params) is not dict:
        raise _invalid("`params` must be an object")
    return name, params


def _invalid(reason: str) -> CordisError:
    return CordisError(rpc.INVALID_REQUEST, f"Invalid Request: {reason}")
