"""What `log.payloads` may show of a call. When in doubt, it shows less."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from cordis_harness.core.call import Call, Reply
from cordis_harness.core.redactor import REDACTED, Redactor
from cordis_harness.core.target import Target
from cordis_protocol import json_codec
from cordis_protocol.schema import normal_form
from cordis_protocol.subschemas import (
    IN_PLACE,
    OF_ITEMS,
    OF_OTHER_PROPERTIES,
    UNRESOLVED,
    applicable,
    children,
)

MAX_PAYLOAD_BYTES = 16 * 1024
_MAX_SECRETS = 100
_SAME_VALUE = IN_PLACE | {"contentSchema"}
_MARKS = re.compile(rb'"writeOnly":true|"format":"password"')


def loggable_payloads(target: Target, call: Call, reply: Reply | None) -> dict[str, Raw]:
    """A call's params and result, redacted.

    Nothing for a pipeline, whose values pass between contracts that mark them differently,
    nor under a retention policy, since no one knows how long a log is kept.
    """
    contracts = {target.method, *(call.accepted_by or ())}
    if target.kind != "method" or any(contract.retention for contract in contracts):
        return {}
    inputs = [contract.input.source for contract in contracts]
    outputs = [contract.output.source for contract in contracts]
    # In a value that breaks its schema, a secret may be under any name.
    if not call.accepted_by and marks_secrets(inputs):
        return {}
    params = call.request.params
    fixed = params.keys() & target.curation.fixed  # an operator may put a secret there
    secrets: list[Any] = [params[name] for name in fixed]
    parts = {"params": (params | dict.fromkeys(fixed, REDACTED), inputs)}
    if reply and not (reply.violation and marks_secrets(outputs)):
        parts["result"] = (reply.value, outputs)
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
    texts = {str(leaf) for leaf in _leaves(secrets)} - {""}
    lines = {line for text in texts for line in text.splitlines() if line}
    if len(lines) > _MAX_SECRETS:
        return {}
    echoes = Redactor(texts, min_length=1)  # a plugin may give a secret back under another name
    return _encoded({name: echoes.value(value) for name, value in shown.items()})


def marks_secrets(schema: Any) -> bool:
    return bool(_MARKS.search(json_codec.encode(schema)))


def redacted(value: Any, source: Any, secrets: list[Any]) -> Any:
    """Hides what any branch of the schema marks as secret, and adds that to `secrets`."""
    if not marks_secrets(source):
        return value
    root = normal_form(source, keep_ignored=True)  # a mark counts wherever its author put it

    def walk(value: Any, schemas: list[Any]) -> Any:
        applying = _applying(schemas, root)
        if any(map(_is_secret, applying)):
            secrets.append(value)
            return REDACTED
        if applying and isinstance(value, dict):
            return {key: walk(item, _of_property(applying, key)) for key, item in value.items()}
        if applying and isinstance(value, list):
            of_items = [child for schema in applying for _, child in children(schema, OF_ITEMS)]
            return [walk(item, of_items) for item in value]
        return value

    return walk(value, [root])


def may_hold_secret(path: list[str], source: Any) -> bool:
    """Whether the field at `path` is a secret, or has parts that could be."""
    if not marks_secrets(source):
        return False
    root = normal_form(source, keep_ignored=True)
    applying = _applying([root], root)
    for name in path:
        if any(map(_is_secret, applying)):
            return True
        applying = _applying(_of_property(applying, name), root)
    has_parts = any(key in schema for schema in applying for key in ("properties", *OF_ITEMS))
    return has_parts or marks_secrets(applying) or any(map(_is_secret, applying))


def _is_secret(schema: dict[str, Any]) -> bool:
    if schema is UNRESOLVED or schema.get("writeOnly") or schema.get("format") == "password":
        return True
    return "contentSchema" in schema and marks_secrets(schema["contentSchema"])


def _applying(schemas: list[Any], root: Any) -> list[dict[str, Any]]:
    return [found for found in applicable(schemas, root, _SAME_VALUE) if isinstance(found, dict)]


def _of_property(schemas: list[dict[str, Any]], name: str) -> list[Any]:
    found = []
    for schema in schemas:
        found += schema.get("patternProperties", {}).values()  # whether or not they match
        if name in schema.get("properties", {}):
            found.append(schema["properties"][name])
        else:
            found += [schema.get(keyword) for keyword in OF_OTHER_PROPERTIES]
    return found


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield value


def _encoded(parts: dict[str, Any]) -> dict[str, Raw]:
    return {name: Raw(json_codec.encode(value)) for name, value in parts.items()}
