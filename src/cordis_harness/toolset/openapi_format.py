"""An OpenAPI 3.1 document with one operation for each tool."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from cordis_harness.catalog.tool_names import tool_name
from cordis_harness.policies.intake import context_to_give
from cordis_harness.toolset import trimming
from cordis_harness.toolset.openapi_common import (
    COMPONENTS,
    PATHS,
    SCHEMAS,
    SHARED_SCHEMAS,
    exchange,
    ref,
    request,
)
from cordis_harness.toolset.tools import Tool
from cordis_protocol import __version__, json_codec
from cordis_protocol.imported import Definitions, ImportedSchema, references_of
from cordis_protocol.schema import Schema
from cordis_protocol.subschemas import map_children

TOOL_PATH = "/v1/tools/{name}/call"


class _Component(NamedTuple):
    name: str
    text: msgspec.Raw
    shares: tuple[Definitions, str] | None = None  # and the start of their names
    references: Sequence[str] = ()  # the names of those that it refers to


Entry = tuple[str, msgspec.Raw, list[_Component]]  # a tool's path, path item and schemas


def entry(tool: Tool) -> Entry:
    return TOOL_PATH.format(name=tool.name), tool.view(_path_item), tool.view(_components)


def document(entries: list[Entry]) -> dict[str, Any]:
    """It takes a while for a large API, and may be made in a thread."""
    components = [component for _, _, own in entries for component in own]
    schemas = {component.name: component.text for component in components} | _shared(components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Cordis", "version": __version__},
        "security": [{"key": []}, {}],
        "paths": {path: item for path, item, _ in entries} | PATHS,
        "components": COMPONENTS | {"schemas": schemas | SHARED_SCHEMAS},
    }


def _path_item(tool: Tool) -> msgspec.Raw:
    spec = tool.method.spec
    body = request(ref(f"{tool.name}.input"), {}, context_to_give(spec.required_context_fields))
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
    } | exchange(body, ref(f"{tool.name}.output"))
    return msgspec.Raw(json_codec.encode({"post": operation}))


def _components(tool: Tool) -> list[_Component]:
    method = tool.method
    return [_component(tool, "input", method.input), _component(tool, "output", method.output)]


def _component(tool: Tool, side: str, schema: Schema) -> _Component:
    name = f"{tool.name}.{side}"
    if isinstance(schema, ImportedSchema) and (apart := schema.apart()):
        own, definitions = apart
        prefix = f"{tool_name(tool.target.plugin, side)}.schemas."
        text = _encoded(own, SCHEMAS + prefix, "#/$defs/")
        return _Component(name, text, (definitions, prefix), references_of(own))
    normal = schema.normal
    normal = trimming.trimmed(normal) if trimming.is_too_large(normal) else normal
    return _Component(name, _encoded(normal, SCHEMAS + name))


def _shared(components: list[_Component]) -> dict[str, msgspec.Raw]:
    """The definitions of API documents that these refer to, each once."""
    wanted: dict[tuple[Definitions, str], list[str]] = {}
    for component in components:
        if component.shares:
            wanted.setdefault(component.shares, []).extend(component.references)
    return {
        prefix + name: _encoded(schema, SCHEMAS + prefix, "#/$defs/")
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
