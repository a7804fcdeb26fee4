"""Formats a call's outcome as an HTTP answer."""

import math
import time
from typing import Any

from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure
from cordis_protocol import json_codec
from cordis_runtime.http import JSON_HEADERS, Response


def meta_of(call: Call, result: Reply | Failure) -> dict[str, Any]:
    meta = {
        "trace_id": call.request.trace_id,
        "status": "error",
        "attempts": call.attempts,
        "duration_ms": int((time.monotonic() - call.started) * 1e6) / 1000,
    }
    if isinstance(result, Reply):
        meta["status"] = result.status
        if result.fallback:
            meta["fallback"] = result.fallback
        if result.violation or result.drift:
            meta["contract_violation"] = result.violation or result.drift
        if result.result_meta:
            meta["result_meta"] = result.result_meta
        if result.http:
            meta["http"] = result.http
    elif "http_headers" in result.data:
        meta["http"] = {
            "status": result.data["http_status"],
            "headers": result.data["http_headers"],
        }
    return meta


def body_of(call: Call, result: Reply | Failure) -> dict[str, Any]:
    if isinstance(result, Reply):
        body = {"result": result.value, "meta": meta_of(call, result)}
        if result.content:
            body["content"] = result.content
    else:
        body = {"error": result.as_error(), "meta": meta_of(call, result)}
    if result.nodes is not None:
        body["nodes"] = result.nodes
    return body


def accepted(run: dict[str, str]) -> Response:
    """For a call that goes on as a run, of which this has the `id` and `status`."""
    headers = [*JSON_HEADERS, ("location", f"/v1/runs/{run['id']}")]
    return Response(202, json_codec.encode({"run": run}), headers)


def response_of(result: Reply | Failure, body: Any) -> Response:
    """With the status and headers that the result calls for."""
    if isinstance(result, Reply):
        return Response(200, json_codec.encode(body), JSON_HEADERS)
    if result.kind == "waiting":
        return accepted(result.data["run"])
    headers = JSON_HEADERS
    if result.retry_after_s is not None:
        headers = [*headers, ("retry-after", str(max(1, math.ceil(result.retry_after_s))))]
    return Response(result.status, json_codec.encode(body), headers)
