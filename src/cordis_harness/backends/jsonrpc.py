"""The `jsonrpc` protocol: JSON-RPC 2.0 on `POST /`."""

import asyncio
from typing import Any

from cordis_harness.backends import errors, jsonrpc_progress
from cordis_harness.backends.http import HttpClient, HttpReply
from cordis_harness.backends.senders import is_stream
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.failure import Failure, violation
from cordis_protocol import json_codec, rpc
from cordis_protocol.contract import Method

_REQUEST_ID = 1  # HTTP already pairs each answer with its request


class Wire:
    def __init__(self, http: HttpClient, gets_baggage: bool) -> None:
        self._http = http
        self._gets_baggage = gets_baggage
        self._url = http.url

    async def call(
        self, method: Method, call: Call, credentials: Credentials, time_left_s: float
    ) -> Reply:
        params = call.request.params
        bounds = {
            "timeout_ms": int(time_left_s * 1000) or 1,
            "retry_count": call.retry_count,
            "circuit_breaker_key": call.breaker_key or method.name,
        }
        body = _message(method, params | bounds)
        # Found by subtraction, which spares large params a second encoding.
        call.input_size = len(body) - len(_message(method, bounds)) + (1 if params else 2)
        headers = call.trace_headers(self._gets_baggage)
        headers["content-type"] = "application/json"
        if credentials.token:
            headers[rpc.CONTEXT_HEADER] = credentials.token
        if progress := call.progress:
            headers["accept"] = jsonrpc_progress.ACCEPT
        response = await self._http.open("POST", self._url, headers, body, credentials, call)
        if progress and is_stream(response):
            limit = self._http.max_reply_bytes
            try:
                with self._http.reading() as room:
                    reply = await jsonrpc_progress.read(
                        response, room, limit, progress, credentials.redactor
                    )
            except asyncio.CancelledError:
                self._http.abandoned(call)
                raise
        else:
            reply = await self._http.read(response)
        if reply.status != 200:
            raise self._failure_of_status(reply)
        message = reply.json()
        if type(message) is not dict or message.get("jsonrpc") != "2.0":
            raise violation("its answer is not a JSON-RPC 2.0 object")
        if message.get("error") is not None:
            raise errors.native_rpc_failure(message["error"])
        if "result" not in message:
            raise violation("its answer has neither `result` nor `error`")
        if message.get("id") != _REQUEST_ID:
            raise violation("its answer has another request's `id`")
        return Reply(message["result"], len(reply.body))

    def _failure_of_status(self, reply: HttpReply) -> Failure:
        message = reply.json_object()
        if reply.status != 429 and message.get("jsonrpc") == "2.0" and "error" in message:
            return errors.native_rpc_failure(message["error"])
        return errors.http_failure(reply)


def _message(method: Method, params: dict[str, Any]) -> bytes:
    return json_codec.encode(
        {"jsonrpc": "2.0", "method": method.name, "params": params, "id": _REQUEST_ID}
    )
