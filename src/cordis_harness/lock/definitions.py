"""A plugin's tools as plain JSON, and the difference between two such states."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, Literal

import msgspec

from cordis_protocol import json_codec
from cordis_protocol.contract import Contract, MethodSpec
from cordis_protocol.imported import references_of
from cordis_protocol.pacing import paced

_SCHEMA_FIELDS = ("input_schema", "output_schema")
# A release number, or how calls are run: none changes what a model reads or a plugin is sent.
_NOT_DEFINING = {"name", "version", "endpoint", "timeout_ms", "retry_count", "circuit_breaker"}
_NOT_DEFINING |= {"resource_requirements"}


class Definitions(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What one plugin says of its tools. A schema that several share is held once."""

    instructions: str = ""
    tools: dict[str, dict[str, Any]] = {}
    shared: dict[str, dict[str, Any]] = {}  # by the tools' field that refers to them, then by name

    def tool(self, name: str) -> Any:
        """Unpacked, or None if there is none."""
        tool = self.tools.get(name)
        return json_codec.decode_trusted(tool) if isinstance(tool, msgspec.Raw) else tool


class Change(msgspec.Struct, frozen=True):
    tool: str | None  # None for the plugin's instructions
    kind: Literal["added", "changed", "removed"]
    fields: tuple[str, ...] = ()


def definitions_of(contract: Contract, *, packed: bool = False) -> Definitions:
    """It compiles no schema. If `packed`, each tool is JSON text, which takes far less memory."""
    tools: dict[str, Any] = {}
    shared: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for name, method in paced(contract.methods.items()):
        tool = tools[name] = _described(method.spec)
        for field, schema in zip(_SCHEMA_FIELDS, (method.input, method.output), strict=True):
            tool[field], others = schema.as_given()
            for used in (waiting := references_of(tool[field]) if others else []):
                if used not in shared[field]:
                    shared[field][used] = others.get(used, {})
                    waiting += references_of(shared[field][used])
        if packed:
            tools[name] = msgspec.Raw(json_codec.encode(tool))
    return Definitions(contract.spec.instructions, tools, dict(shared))


def read_packed(text: msgspec.Raw) -> Definitions:
    """From JSON, a tool at a time, so that no step is long. Raises ValueError."""
    parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    tools: Any = msgspec.json.decode(parts.pop("tools", b"{}"), type=dict[str, msgspec.Raw])
    for name in paced(tools):
        tool = msgspec.convert(json_codec.decode_trusted(tools[name]), dict[str, Any])
        tools[name] = msgspec.Raw(json_codec.encode(tool))
    rest = {key: json_codec.decode_trusted(part) for key, part in parts.items()}
    return msgspec.structs.replace(msgspec.convert(rest, Definitions), tools=tools)


def changes(old: Definitions, new: Definitions) -> Iterator[Change]:
    """A shared schema's change counts for just the tools that lead to it."""
    if old.instructions != new.instructions:
        yield Change(None, "changed", ("instructions",))
    touched = {
        field: _touched(old.shared.get(field, {}), new.shared.get(field, {}))
        for field in _SCHEMA_FIELDS
    }
    for name in paced(sorted(old.tools.keys() | new.tools.keys())):
        if name not in old.tools or name not in new.tools:
            yield Change(name, "added" if name in new.tools else "removed")
            continue
        tool = new.tool(name)
        fields = differing(old.tool(name), tool)
        fields |= {
            f
            for f, names in touched.items()
            if names and not names.isdisjoint(references_of(tool.get(f)))
        }
        if fields:
            yield Change(name, "changed", tuple(sorted(fields)))


def shared_by(tool: str, definitions: Definitions) -> Iterator[tuple[str, str]]:
    """The field and name of each shared schema that a tool leads to, the nearest first."""
    for field, schemas in definitions.shared.items():
        seen = set()
        for name in (waiting := references_of((definitions.tool(tool) or {}).get(field))):
            if name in schemas and name not in seen:
                seen.add(name)
                waiting += references_of(schemas[name])
                yield field, name


def differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> set[str]:
    """The keys whose values differ as JSON, where `true` is not 1."""
    encode = json_codec.encode_sorted
    both = old.keys() & new.keys()
    return {*(old.keys() ^ new.keys()), *(k for k in both if encode(old[k]) != encode(new[k]))}


def _touched(old: Mapping[str, Any], new: Mapping[str, Any]) -> set[str]:
    """The shared schemas that differ, and those that lead to one."""
    touched = differing(old, new)
    users: defaultdict[str, list[str]] = defaultdict(list)
    for name, schema in new.items() if touched else ():
        for used in references_of(schema):
            users[used].append(name)
    for name in (waiting := list(touched)):
        fresh = set(users[name]) - touched
        touched |= fresh
        waiting += fresh
    return touched


def _described(spec: MethodSpec) -> dict[str, Any]:
    bare = msgspec.structs.replace(spec, input_schema=None, output_schema=None)
    given = msgspec.to_builtins(bare, builtin_types=[Decimal])
    return {
        k: v for k, v in given.items() if k not in _NOT_DEFINING and v not in (None, "", (), [], {})
    }
