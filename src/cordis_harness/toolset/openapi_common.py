"""The parts of the OpenAPI document that no tool changes: a call's envelope, errors and runs."""

from collections.abc import Sequence
from typing import Any

from cordis_harness.core.failure import KINDS

SCHEMAS = "#/components/schemas/"
_TEXT, _OBJECT = {"type": "string"}, {"type": "object"}
_ERROR = {"$ref": "#/components/responses/Error"}
_STATUS = _TEXT | {"enum": ["running", "waiting", "succeeded", "failed", "cancelled"]}
_RUN_ID = _TEXT | {"pattern": "^[0-9a-f]{32}$"}
_SHORT_TEXT = {"type": ["string", "null"], "maxLength": 1000}
_COUNT = {"type": "integer", "minimum": 0}
_RUN_HEADERS = [{"$ref": f"#/components/parameters/{n}"} for n in ("Idempotency-Key", "Prefer")]


def ref(name: str) -> dict[str, str]:
    return {"$ref": SCHEMAS + name}


def request(params: Any, others: dict[str, Any], context: Sequence[str] = ()) -> dict[str, Any]:
    needs = f" This tool needs: {', '.join(context)}." if context else ""
    properties = others | {
        "params": params,
        "context": _OBJECT
        | {"description": f"Who is asking, and why.{needs}", "required": list(context)},
        "timeout_ms": {"type": "number", "exclusiveMinimum": 0},
        "retry_count": {"type": "integer", "minimum": 0},
        "circuit_breaker_key": _TEXT,
    }
    schema = {"required": ["params"], "properties": properties, "additionalProperties": False}
    return {"schema": _OBJECT | schema}


def exchange(body: dict[str, Any], result: Any) -> dict[str, Any]:
    answer = {
        "required": ["result", "meta"],
        "properties": {"result": result, "meta": ref("Meta")},
    }
    caveat = "It may not fit its schema if `meta.fallback` or `meta.contract_violation` is set."
    return {
        "parameters": _RUN_HEADERS,
        "requestBody": {"required": True, "content": {"application/json": body}},
        "responses": {
            "200": _response(f"The result. {caveat}", _OBJECT | answer),
            "202": {"$ref": "#/components/responses/Accepted"},
            "default": _ERROR,
        },
    }


def _response(description: str, schema: Any) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _object(required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    return _OBJECT | {"required": list(required), "properties": required | optional}


def _parameter(place: str, name: str, description: str, schema: Any) -> dict[str, Any]:
    required = {"required": True} if place == "path" else {}
    return {"name": name, "in": place, "description": description, "schema": schema, **required}


def _on_runs(name: str, summary: str, answer: str, *parameters: Any) -> dict[str, Any]:
    return {
        "operationId": f"runs.{name}",  # no tool's name has a dot
        "summary": summary,
        "parameters": list(parameters),
        "responses": {"200": _response("As it is now.", ref(answer)), "default": _ERROR},
    }


def _decision(name: str, summary: str) -> dict[str, Any]:
    body = {"content": {"application/json": {"schema": ref("Decision")}}}
    return {"post": _on_runs(name, summary, "RunAnswer", _ID) | {"requestBody": body}}


def _array(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items}


_ID = _parameter("path", "id", "The run's id.", _RUN_ID)
_WAIT = "Waits so long, and at most 5 minutes, for it to end or to begin to wait for approval."
PATHS = {
    "/v1/plugins/call": {
        "post": {"operationId": "plugins.call", "summary": "Call any method by name"}
        | exchange(request(_OBJECT, dict.fromkeys(("plugin", "method", "target"), _TEXT)), {})
    },
    "/v1/runs": {
        "get": _on_runs(
            "list",
            "List runs, newest first",
            "RunList",
            _parameter("query", "status", "Only those with this status.", _STATUS),
            _parameter("query", "limit", "At most 500 are given.", _COUNT | {"default": 50}),
            _parameter("query", "before", "The last page's `next`.", _RUN_ID),
        )
    },
    "/v1/runs/{id}": {
        "get": _on_runs(
            "get",
            "Read a run, and once it has ended its result or error",
            "RunAnswer",
            _ID,
            _parameter("query", "wait_ms", _WAIT, _COUNT),
        ),
        "delete": _on_runs("cancel", "Cancel a run", "RunAnswer", _ID),
    },
    "/v1/runs/{id}/approve": _decision("approve", "Approve what another caller's run waits for"),
    "/v1/runs/{id}/reject": _decision("reject", "Reject what another caller's run waits for"),
}
_ERROR_DATA = _object(
    {"kind": {"type": "string", "enum": list(KINDS)}},
    dict.fromkeys(("path", "suggestion", "user_message"), _TEXT)
    | {"maybe_executed": {"type": "boolean"}},
)
SHARED_SCHEMAS = {
    "Meta": _object(
        {"trace_id": _TEXT, "status": {"type": "string", "enum": ["success", "fallback", "error"]}},
        {
            "attempts": {"type": "integer"},
            "duration_ms": {"type": "number"},
            "fallback": _object({"strategy": _TEXT, "cause": _TEXT}, {}),
            "contract_violation": _TEXT,
            "replayed": {"type": "boolean"},
        },
    ),
    "Error": _object({"code": {"type": "integer"}, "message": _TEXT, "data": _ERROR_DATA}, {}),
    "Failure": _object({"error": ref("Error"), "meta": ref("Meta")}, {}),
    "Run": _object(
        {"id": _RUN_ID, "status": _STATUS},
        dict.fromkeys(("target", "caller", "trace_id"), _TEXT)
        | dict.fromkeys(("created_at", "ended_at", "expires_at"), _TEXT | {"format": "date-time"})
        | {"approval": ref("Approval")},
    ),
    "Approval": _object(
        {
            "id": _TEXT,
            "calls": _array(_object({}, {"target": _TEXT, "node": _TEXT, "params": _OBJECT})),
        },
        {"user": {"type": ["string", "null"]}, "context": _OBJECT, "nodes": _OBJECT},
    ),
    "RunAnswer": _object(
        {"run": ref("Run")},
        {"result": {}, "error": ref("Error"), "meta": ref("Meta"), "nodes": _OBJECT},
    ),
    "RunList": _object({"runs": _array(ref("Run"))}, {"next": _RUN_ID}),
    "Decision": _object({}, {"approval_id": _SHORT_TEXT, "reason": _SHORT_TEXT})
    | {"additionalProperties": False},
}
COMPONENTS = {
    "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    "parameters": {
        name: _parameter("header", name, description, schema)
        for name, description, schema in (
            (
                "Idempotency-Key",
                "A repeat with this key gets the first answer, and the tool runs once.",
                _TEXT | {"pattern": "^[ -~]{1,255}$"},
            ),
            ("Prefer", "With `respond-async`, the answer is 202 once the run is stored.", _TEXT),
        )
    },
    "responses": {
        "Accepted": _response(
            "It goes on as a run, or waits for approval.", _object({"run": ref("Run")}, {})
        )
        | {"headers": {"Location": {"description": "Gives its outcome.", "schema": _TEXT}}},
        "Error": _response("An error.", ref("Failure")),
    },
}
