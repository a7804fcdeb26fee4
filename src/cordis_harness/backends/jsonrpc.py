"""The `jsonrpc` protocol: JSON-RPC 2.0 on `POST /`."""

from cordis_harness.backends.http import HttpClient, HttpReply
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure, violation
from cordis_protocol import json_codec, rpc, trace
from cordis_protocol.contract import Method

_REQUEST_ID = 1  # HTTP already pairs each answer with its request


class Wire:
    def __init__(self, http: HttpClient) -> None:
        self._http = http
        self._url = http.url

    async def call(
        self, method: Method, call: Call, token: str | None, time_left_s: float
    ) -> Reply:
        params = {
            **call.params,
            "timeout_ms": int(time_left_s * 1000) or 1,
            "retry_count": call.retry_count,
            "circuit_breaker_key": call.breaker_key or method.name,
        }
        body = json_codec.encode(
            {"jsonrpc": "2.0", "method": method.name, "params": params, "id": _REQUEST_ID}
        )
        call.input_size = call.input_size or len(body)
        headers = {
            "content-type": "application/json",
            "traceparent": trace.format_traceparent(call.trace_id, call.span_id, call.sampled),
        }
        if token:
            headers[rpc.CONTEXT_HEADER] = token
        response = await self._http.open("POST", self._url, headers, body, hurried=call.hurried)
        reply = await self._http.read(response)
        if reply.status != 200:
            raise self._failure_of_status(reply)
        message = reply.json()
        if type(message) is not dict or message.get("jsonrpc") != "2.0":
            raise violation("its answer is not a JSON-RPC 2.0 object")
        if message.get("error") is not None:
            raise self._http.rpc_failure(message["error"])
        if "result" not in message:
            raise violation("its answer has neither `result` nor `error`")
        if message.get("id") != _REQUEST_ID:
            raise violation("its answer has another request's `id`")
        return Reply(message["result"], len(reply.body))

    def _failure_of_status(self, reply: HttpReply) -> Failure:
        message = reply.json_object()
        if reply.status != 429 and message.get("jsonrpc") == "2.0" and "error" in message:
            return self._http.rpc_failure(message["error"])
        return self._http.http_failure(reply)
