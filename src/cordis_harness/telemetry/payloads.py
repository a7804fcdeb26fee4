"""What `log.payloads` may show of a call. When in doubt, it shows less."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from msgspec import Raw

from cordis_harness.core.call import Call, Reply
from cordis_harness.core.target import Target
from cordis_protocol import json_codec

HIDDEN = "[redacted]"
MAX_PAYLOAD_BYTES = 16 * 1024
_MAX_SECRETS = 100
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "if", "then", "else", "not", "contentSchema")
_ANY_ITEM = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_OTHER_PROPERTIES = ("additionalProperties", "unevaluatedProperties")
_MARKS = re.compile(rb'"writeOnly":true|"format":"password"')


def loggable_payloads(target: Target, call: Call, reply: Reply | None) -> dict[str, Raw]:
    """Nothing for a pipeline, whose values pass between contracts that mark them differently,
    nor under a retention policy, since no one knows how long a log is kept."""
    contracts = {target.method, *(call.accepted_by or ())}
    if target.kind != "method" or any(contract.retention for contract in contracts):
        return {}
    inputs = [contract.input.source for contract in contracts]
    outputs = [contract.output.source for contract in contracts]
    # In a value that breaks its schema, a secret may be under any name.
    if not call.accepted_by and marks_secrets(inputs):
        return {}
    parts = {"params": (call.params, inputs)}
    if reply and not (reply.violation and marks_secrets(outputs)):
        parts["result"] = (reply.value, outputs)
    secrets: list[Any] = []
    shown: dict[str, Any] = {}
    for name, (value, schemas) in parts.items():
        size = len(json_codec.encode(value))
        if size > MAX_PAYLOAD_BYTES:
            shown[name] = f"[{size} bytes]"
            if marks_secrets(schemas):
                return _encoded({name: shown[name]})  # the other part may repeat them
            continue
        for schema in schemas:
            value = redacted(value, schema, secrets)
        shown[name] = value
    texts = {_text(leaf) for leaf in _leaves(secrets)} - {""}
    if len(texts) > _MAX_SECRETS:
        return {}
    return _encoded({name: _without_echoes(value, texts) for name, value in shown.items()})


def marks_secrets(schema: Any) -> bool:
    return bool(_MARKS.search(json_codec.encode(schema)))


def redacted(value: Any, root: Any, secrets: list[Any]) -> Any:
    """Hides what any branch of the schema marks `writeOnly`, and adds that to `secrets`."""

    def walk(value: Any, schemas: list[Any]) -> Any:
        applying = _applying(schemas, root)
        if applying is None or any(map(_is_secret, applying)):
            secrets.append(value)
            return HIDDEN
        if applying and isinstance(value, dict):
            return {key: walk(item, _of_property(applying, key)) for key, item in value.items()}
        if applying and isinstance(value, list):
            of_items = [schema.get(keyword) for schema in applying for keyword in _ANY_ITEM]
            return [walk(item, of_items) for item in value]
        return value

    return walk(value, [root]) if marks_secrets(root) else value


def may_hold_secret(path: list[str], root: Any) -> bool:
    """Whether the field at `path` is a secret, or has parts that could be."""
    if not marks_secrets(root):
        return False
    applying = _applying([root], root)
    for name in path:
        if applying is None or any(map(_is_secret, applying)):
            return True
        applying = _applying(_of_property(applying, name), root)
    return applying is None or marks_secrets(applying) or _has_parts(applying)


def _has_parts(schemas: list[dict[str, Any]]) -> bool:
    return any(key in schema for schema in schemas for key in ("properties", *_ANY_ITEM))


def _is_secret(schema: dict[str, Any]) -> bool:
    if schema.get("writeOnly") is True or schema.get("format") == "password":
        return True
    return "contentSchema" in schema and marks_secrets(schema["contentSchema"])


def _applying(schemas: list[Any], root: Any) -> list[dict[str, Any]] | None:
    """Every schema that may describe the same value. None if a reference cannot be followed."""
    found: dict[int, dict[str, Any]] = {}
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, list):
            waiting += schema
        elif isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            rebased = "$id" in schema and schema is not root
            if rebased or "$dynamicRef" in schema or "$recursiveRef" in schema:
                return None
            if "$ref" in schema:
                if (referred := _follow(schema["$ref"], root)) is None:
                    return None
                waiting.append(referred)
            waiting += [schema.get(keyword) for keyword in _SAME_VALUE]
            for keyword in ("dependentSchemas", "dependencies"):
                waiting += schema.get(keyword, {}).values()
    return list(found.values())


def _follow(reference: str, root: Any) -> Any:
    first, *steps = unquote(reference).split("/")
    try:
        for step in steps:
            step = step.replace("~1", "/").replace("~0", "~")
            root = root[int(step) if isinstance(root, list) else step]
    except (LookupError, TypeError, ValueError):
        return None
    return root if first == "#" else None


def _of_property(schemas: list[dict[str, Any]], name: str) -> list[Any]:
    found = []
    for schema in schemas:
        found += schema.get("patternProperties", {}).values()  # whether or not they match
        if name in schema.get("properties", {}):
            found.append(schema["properties"][name])
        else:
            found += [schema.get(keyword) for keyword in _OTHER_PROPERTIES]
    return found


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield value


def _text(leaf: Any) -> str:
    return leaf if isinstance(leaf, str) else json_codec.encode(leaf).decode()


def _without_echoes(value: Any, secrets: set[str]) -> Any:
    """A plugin may give a secret back under another name, or inside a sentence."""
    if not secrets:
        return value
    if isinstance(value, dict):
        return {_without_echoes(k, secrets): _without_echoes(v, secrets) for k, v in value.items()}
    if isinstance(value, list):
        return [_without_echoes(item, secrets) for item in value]
    text = _text(value)
    return HIDDEN if any(secret in text for secret in secrets) else value


def _encoded(parts: dict[str, Any]) -> dict[str, Raw]:
    return {name: Raw(json_codec.encode(value)) for name, value in parts.items()}
