"""The keywords that OpenAPI documents write otherwise than JSON Schema 2020-12 reads them."""

import contextlib
import re
from typing import Any

from cordis_harness.backends.loose import items_of, members
from cordis_harness.backends.openapi.document import Json
from cordis_harness.backends.openapi.parameters import text
from cordis_protocol import json_codec
from cordis_protocol.drafts import respell

ANNOTATIONS = ("description", "title", "default", "readOnly", "writeOnly")
_COULD_REFUSE_NULL = {"enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not"}
_RESPELT = {"items", "dependencies", "exclusiveMinimum", "exclusiveMaximum"}
_JAVASCRIPT_PATTERN = re.compile(r"/(\^.*)/([a-z]*)", re.DOTALL)  # as it is, it matches nothing


def translate(schema: Json, *, nullable: bool) -> None:
    """In place, and at this level only."""
    if not _RESPELT.isdisjoint(schema):
        respell(schema)
    if schema.get("type") == "file":  # Swagger's
        schema["type"] = "string"
    if schema.get("format") == "int-or-string":  # Kubernetes' documents give only one type
        schema["type"] = ["string", "integer"]
    if "enum" in schema:
        _fit_enum_to_type(schema)
    if "pattern" in schema and (found := _JAVASCRIPT_PATTERN.fullmatch(str(schema["pattern"]))):
        schema["pattern"] = ("(?i)" if "i" in found[2] else "") + found[1]
    if nullable:
        _allow_null(schema)


def _fit_enum_to_type(schema: Json) -> None:
    values, kind = items_of(schema["enum"]), schema.get("type")
    if not values or any(isinstance(value, list | dict) for value in values):
        return
    if kind == "array":
        schema["items"] = {"enum": schema.pop("enum")} | members(schema, "items")
    elif kind == "string" and any(isinstance(value, float) for value in values):
        del schema["enum"]  # 1.10 has lost its spelling
    elif kind == "string":
        schema["enum"] = [None if value is None else text(value) for value in values]
    elif kind in ("integer", "number", "boolean"):
        schema["enum"] = list(map(_spelt_by, values))


def _spelt_by(value: Any) -> Any:
    with contextlib.suppress(json_codec.JsonError):
        return json_codec.decode(value.encode()) if isinstance(value, str) else value
    return value


def _allow_null(schema: Json) -> None:
    if not schema.keys().isdisjoint(_COULD_REFUSE_NULL):
        inner = {key: schema.pop(key) for key in list(schema) if key not in ANNOTATIONS}
        schema["anyOf"] = [inner, {"type": "null"}]
    elif "type" in schema and "null" not in (types := items_of(schema["type"]) or [schema["type"]]):
        schema["type"] = [*types, "null"]
