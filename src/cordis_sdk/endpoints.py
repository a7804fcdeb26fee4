"""A plugin's HTTP endpoints: JSON-RPC on `/`, health, description and error messages."""

import logging
import math
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from cordis_protocol import json_codec, rpc, trace
from cordis_protocol.contract import Contract, Method
from cordis_protocol.names import did_you_mean, shorten
from cordis_protocol.schema import Problem
from cordis_runtime.call_record import CallRecord
from cordis_runtime.http import JSON_HEADERS, HttpError, Request, Response, json_response
from cordis_runtime.logs import LogWriter
from cordis_runtime.timers import Timers
from cordis_sdk.context import Context, current_context
from cordis_sdk.errors import CordisError
from cordis_sdk.handlers import Handler
from cordis_sdk.health import Usage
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
        contract: Contract,
        handlers: dict[str, Handler],
        error_handler: ErrorHandler | None,
        verifier: TokenVerifier,
        log_writer: LogWriter,
        spans: "SpanSender | None" = None,
    ) -> None:
        self._contract = contract
        self._handlers = handlers
        self._error_handler = error_handler
        self._verifier = verifier
        self._log_writer = log_writer
        self._spans = spans
        self._timers = Timers()
        self._usage = Usage()
        self._description = json_response(
            msgspec.structs.replace(contract.spec, protocol="jsonrpc")
        )

    async def __call__(self, request: Request) -> Response:
        if not self._verifier.has_key and "origin" in request.headers:
            return json_response({"error": "web pages may not call a plugin that has no key"}, 403)
        match request.scope.method, request.scope.path:
            case "POST", "/":
                return await self._rpc(request)
            case "HEAD", "/":
                return Response(200, b"", [])
            case "GET" | "HEAD", "/health":
                return json_response({"status": "UP", "metrics": self._usage.metrics()})
            case "GET", "/describe":
                return self._description
            case "POST", "/handle_error":
                return await self._handle_error(request)
        return json_response({"error": "not found"}, 404)

    async def _rpc(self, request: Request) -> Response:
        request_id, status = None, 200
        try:
            message = json_codec.decode(await request.body(), exact=False)
            request_id = _request_id(message)
            result = await self._call(request, *_method_and_params(message))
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

    async def _call(self, request: Request, name: str, params: dict[str, Any]) -> Any:
        claims = await self._verifier.claims(request.headers.get(rpc.CONTEXT_HEADER), name)
        method = self._contract.methods.get(name)
        if method is None:
            hint = did_you_mean(name, self._contract.methods)
            raise CordisError(rpc.METHOD_NOT_FOUND, f"Method not found: {shorten(name)}{hint}")
        started = time.monotonic()
        context = _context(request, name, claims)
        timeout_ms = params.pop("timeout_ms", None)
        if type(timeout_ms) is int or type(timeout_ms) is float:
            context.deadline = started + min(timeout_ms, 1e12) / 1000
        context.retry_count = params.pop("retry_count", None)
        context.circuit_breaker_key = params.pop("circuit_breaker_key", None)
        current_context.set(context)
        status, code = "cancelled", None
        try:
            result = await self._run(method, params, context)
            status = "success"
            return result
        except CordisError as error:
            status, code = "error", error.code
            raise
        finally:
            self._record(context, status, code, time.monotonic() - started)

    async def _run(self, method: Method, params: dict[str, Any], context: Context) -> Any:
        if problem := method.input.problem(params):
            raise CordisError(rpc.INVALID_PARAMS, f"Invalid params: {problem}", _details(problem))
        time_left_s = context.time_left_s
        try:
            with self._timers.after(math.inf if time_left_s is None else time_left_s) as timer:
                result = await self._handlers[method.name](params, context)
            # The check must see what the caller will: NaN goes out as null, a datetime as text.
            encoded = json_codec.encode(result)
            problem = method.output_problem(json_codec.decode(encoded, exact=False))
        except CordisError:
            raise
        except Exception as error:
            if isinstance(error, TimeoutError) and timer.expired:
                raise CordisError(rpc.DEADLINE_EXCEEDED, "Deadline exceeded") from None
            log.exception("the handler failed")
            raise CordisError(rpc.INTERNAL_ERROR, "Internal error") from None
        if problem:
            log.error("the result breaks output_schema: %s", problem)
            raise CordisError(rpc.OUTPUT_VIOLATION, f"Invalid result: {problem}", _details(problem))
        return msgspec.Raw(encoded)

    async def _handle_error(self, request: Request) -> Response:
        query = request.query
        try:
            token = query.get("context_token") or request.headers.get(rpc.CONTEXT_HEADER)
            claims = await self._verifier.claims(token)
        except CordisError as error:
            return json_response({"error": error.message}, 401)
        code = query.get("error_code", "")
        context = _context(request, claims.get("capability", ""), claims)
        try:
            own = await self._error_handler(code, context) if self._error_handler else None
        except Exception:
            log.exception("the error handler failed")
            own = None
        usual = _USER_MESSAGES.get(code, "{} could not complete the request.")
        return json_response({"user_message": own or usual.format(self._contract.name)})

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


def _context(request: Request, method: str, claims: dict[str, Any]) -> Context:
    trace_id, parent, sampled = trace.parse_traceparent(request.headers.get("traceparent"))
    if claims.get("trace_id", trace_id) != trace_id:  # the token's may be no W3C id at all
        trace_id, parent, sampled = claims["trace_id"], None, False
    return Context(
        method, trace_id, trace.new_span_id(), claims, parent_span_id=parent, sampled=sampled
    )


def _invalid(reason: str) -> CordisError:
    return CordisError(rpc.INVALID_REQUEST, f"Invalid Request: {reason}")


def _details(problem: Problem) -> dict[str, str]:
    return {"path": problem.path, "suggestion": problem.suggestion}
