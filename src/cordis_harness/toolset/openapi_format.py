"""An OpenAPI 3.1 document with one operation for each tool."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from cordis_harness.catalog.tool_names import tool_name
from cordis_harness.core.failure import KINDS
from cordis_harness.policies.intake import context_to_give
from cordis_harness.toolset import trimming
from cordis_harness.toolset.tools import Tool
from cordis_protocol import __version__, json_codec
from cordis_protocol.imported import Definitions, ImportedSchema, references_of
from cordis_protocol.schema import Schema
from cordis_protocol.subschemas import map_children

TOOL_PATH = "/v1/tools/{name}/call"
_SCHEMAS = "#/components/schemas/"
_TEXT, _OBJECT = {"type": "string"}, {"type": "object"}


class _Component(NamedTuple):
    name: str
    text: msgspec.Raw
    shares: tuple[Definitions, str] | None = None  # and the start of their names
    references: Sequence[str] = ()  # the names of those that it refers to


Entry = tuple[str, msgspec.Raw, list[_Component]]  # a tool's path, path item and schemas


def entry(tool: Tool) -> Entry:
    return TOOL_PATH.format(name=tool.name), tool.view(_path_item), tool.view(_components)


def document(entries: list[Entry], may_wait: Iterable[str] = ()) -> dict[str, Any]:
    """It takes a while for a large API, and may be made in a thread."""
    paths: dict[str, Any] = {path: item for path, item, _ in entries}
    waiting = paths.keys() & {TOOL_PATH.format(name=name) for name in may_wait}
    paths |= {path: _with_waiting(paths[path]) for path in waiting}
    components = [component for _, _, own in entries for component in own]
    schemas = {component.name: component.text for component in components} | _shared(components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Cordis", "version": __version__},
        "security": [{"key": []}, {}],
        "paths": paths | {"/v1/plugins/call": _with_waiting(_BY_NAME) if waiting else _BY_NAME},
        "components": {
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas | _SHARED,
        },
    }


def _path_item(tool: Tool) -> msgspec.Raw:
    spec = tool.method.spec
    body = _request(_ref(f"{tool.name}.input"), {}, context_to_give(spec.required_context_fields))
    if examples := tool.method.example_inputs():
        body["examples"] = {
            str(number): {"value": {"params": params}} for number, params in enumerate(examples, 1)
        }
    operation = {
        "operationId": tool.name,
        "tags": [tool.target.plugin],
        "summary": tool.target.id,
        "description": tool.description,
        "x-idempotent": tool.target.idempotent,
    } | _exchange(body, _ref(f"{tool.name}.output"))
    return msgspec.Raw(json_codec.encode({"post": operation}))


def _components(tool: Tool) -> list[_Component]:
    method = tool.method
    return [_component(tool, "input", method.input), _component(tool, "output", method.output)]


def _component(tool: Tool, side: str, schema: Schema) -> _Component:
    name = f"{tool.name}.{side}"
    if isinstance(schema, ImportedSchema) and (apart := schema.apart()):
        own, definitions = apart
        prefix = f"{tool_name(tool.target.plugin, side)}.schemas."
        text = _encoded(own, _SCHEMAS + prefix, "#/$defs/")
        return _Component(name, text, (definitions, prefix), references_of(own))
    normal = schema.normal
    normal = trimming.trimmed(normal) if trimming.is_too_large(normal) else normal
    return _Component(name, _encoded(normal, _SCHEMAS + name))


def _shared(components: list[_Component]) -> dict[str, msgspec.Raw]:
    """The definitions of API documents that these refer to, each once."""
    wanted: dict[tuple[Definitions, str], list[str]] = {}
    for component in components:
        if component.shares:
            wanted.setdefault(component.shares, []).extend(component.references)
    return {
        prefix + name: _encoded(schema, _SCHEMAS + prefix, "#/$defs/")
        for (definitions, prefix), names in wanted.items()
        for name, schema in definitions.valid(names).items()
    }


def _encoded(normal: Any, home: str, old_home: str = "#") -> msgspec.Raw:
    return msgspec.Raw(json_codec.encode(embedded(normal, home, old_home)))


def embedded(normal: Any, home: str, old_home: str = "#") -> Any:
    """A copy of a normal form, for a document that has at `home` what was at `old_home`."""
    if not isinstance(normal, dict):
        return normal
    copy = map_children(normal, lambda child: embedded(child, home, old_home))
    if copy.get("$ref", "").startswith(old_home):
        copy["$ref"] = home + copy["$ref"].removeprefix(old_home)
    return copy


def _ref(name: str) -> dict[str, str]:
    return {"$ref": _SCHEMAS + name}


def _request(params: Any, others: dict[str, Any], context: Sequence[str] = ()) -> dict[str, Any]:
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


def _exchange(body: dict[str, Any], result: Any) -> dict[str, Any]:
    answer = {
        "required": ["result", "meta"],
        "properties": {"result": result, "meta": _ref("Meta")},
    }
    caveat = "It may not fit its schema if `meta.fallback` or `meta.contract_violation` is set."
    return {
        "requestBody": {"required": True, "content": {"application/json": body}},
        "responses": {
            "200": _response(f"The result. {caveat}", _OBJECT | answer),
            "default": _response("An error.", _ref("Failure")),
        },
    }


def _with_waiting(path_item: Any) -> Any:
    copy = json_codec.decode(json_codec.encode(path_item))
    run = _object({"run": _object({"id": _TEXT, "status": _TEXT}, {})}, {})
    description = "It waits for approval. `GET /v1/runs/{id}` gives its outcome."
    copy["post"]["responses"]["202"] = _response(description, run)
    return copy


def _response(description: str, schema: Any) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _object(required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    return _OBJECT | {"required": list(required), "properties": required | optional}


_BY_NAME = {
    "post": {"operationId": "plugins.call", "summary": "Call any method by name"}
    | _exchange(_request(_OBJECT, dict.fromkeys(("plugin", "method", "target"), _TEXT)), {})
}
_ERROR_DATA = _object(
    {"kind": {"type": "string", "enum": list(KINDS)}},
    dict.fromkeys(("path", "suggestion", "user_message"), _TEXT)
    | {"maybe_executed": {"type": "boolean"}},
)
_SHARED = {
    "Meta": _object(
        {"trace_id": _TEXT, "status": {"type": "string", "enum": ["success", "fallback", "error"]}},
        {
            "attempts": {"type": "integer"},
            "duration_ms": {"type": "number"},
            "fallback": _object({"strategy": _TEXT, "cause": _TEXT}, {}),
            "contract_violation": _TEXT,
        },
    ),
    "Error": _object({"code": {"type": "integer"}, "message": _TEXT, "data": _ERROR_DATA}, {}),
    "Failure": _object({"error": _ref("Error"), "meta": _ref("Meta")}, {}),
}
