"""A call's outcome as an HTTP answer."""

import math
import time
from typing import Any

from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure
from cordis_protocol import json_codec
from cordis_runtime.http import JSON_HEADERS, Response


def reply_body(call: Call, reply: Reply) -> dict[str, Any]:
    meta = _meta(call, reply.status)
    body = {"result": reply.value, "meta": meta}
    if reply.fallback:
        meta["fallback"] = reply.fallback
    if reply.violation:
        meta["contract_violation"] = reply.violation
    if reply.content:
        body["content"] = reply.content
    if reply.nodes is not None:
        body["nodes"] = reply.nodes
    return body


def failure_body(call: Call, failure: Failure) -> dict[str, Any]:
    body = {"error": detached(failure).as_error(), "meta": _meta(call, "error")}
    if failure.nodes is not None:
        body["nodes"] = failure.nodes
    return body


def failure_response(failure: Failure, body: dict[str, Any]) -> Response:
    headers = JSON_HEADERS
    if failure.retry_after_s is not None:
        headers = [*headers, ("retry-after", str(max(1, math.ceil(failure.retry_after_s))))]
    if failure.kind == "unauthenticated":
        headers = [*headers, ("www-authenticate", "Bearer")]
    return Response(failure.status, json_codec.encode(body), headers)


def detached(failure: Failure) -> Failure:
    """For one that is answered. Its traceback would hold the request's data, in a cycle."""
    failure.__traceback__ = failure.__context__ = None
    return failure


def _meta(call: Call, status: str) -> dict[str, Any]:
    return {
        "trace_id": call.trace_id,
        "status": status,
        "attempts": call.attempts,
        "duration_ms": int((time.monotonic() - call.started) * 1e6) / 1000,
    }
