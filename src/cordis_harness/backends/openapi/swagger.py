"""Swagger 2.0's operations in the form of OpenAPI 3.0. Schemas and references stay in place."""

from collections.abc import Callable
from typing import Any

from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.openapi.media import FORM, JSON, essence
from cordis_harness.core import multipart

Json = dict[str, Any]

_NOT_OF_THE_SCHEMA = {"name", "in", "required", "collectionFormat", "allowEmptyValue"}
_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}


def servers(root: Json) -> list[Json]:
    """The scheme is left to the operator's URL."""
    host, path = text_of(root.get("host")), "/" + text_of(root.get("basePath")).lstrip("/")
    return [{"url": f"//{host}{path}" if host else path}]


def operation(root: Json, own: Json, resolve: Callable[[Any], Json]) -> Json:
    """`own` has its parameters resolved, with those of its path."""
    consumes, produces = (_media_types(own.get(k, root.get(k))) for k in ("consumes", "produces"))
    converted: Json = {**own, "parameters": [], "responses": {}}
    fields = []
    for parameter in own["parameters"]:
        if parameter.get("in") == "body":
            media = {"schema": parameter.get("schema")}
            converted["requestBody"] = parameter | {"content": dict.fromkeys(consumes, media)}
        elif parameter.get("in") == "formData":
            fields.append(parameter)
        else:
            converted["parameters"].append(
                parameter | _style(parameter) | {"schema": _schema(parameter)}
            )
    if fields:
        converted["requestBody"] = _form(fields, consumes)
    for status, response in members(own, "responses").items():
        response = resolve(response)
        content = dict.fromkeys(produces if "schema" in response else (), response)
        converted["responses"][status] = response | {"content": content}
    return converted


def _media_types(listed: Any) -> list[str]:
    return [text for text in map(text_of, items_of(listed) or [listed]) if text] or [JSON]


def _schema(parameter: Json) -> Json:
    own = {key: value for key, value in parameter.items() if key not in _NOT_OF_THE_SCHEMA}
    return members(parameter, "schema") or own  # not allowed there, but generators write it


def _style(parameter: Json) -> Json:
    if parameter.get("type") != "array":
        return {}
    written = text_of(parameter.get("collectionFormat"))
    return {"explode": written == "multi", "style": _STYLES.get(written)}


def _form(fields: list[Json], consumes: list[str]) -> Json:
    named = {text_of(field.get("name")): field for field in fields}
    required = [name for name, field in named.items() if field.get("required") is True]
    properties = {name: _schema(field) for name, field in named.items()}
    has_file = any("file" in (f.get("type"), members(f, "items").get("type")) for f in fields)
    offered = set(map(essence, consumes))
    is_multipart = has_file or (multipart.MEDIA_TYPE in offered and FORM not in offered)
    media = {
        "schema": {"type": "object", "properties": properties, "required": required},
        "encoding": {name: _style(field) for name, field in named.items()},
    }
    content = {multipart.MEDIA_TYPE if is_multipart else FORM: media}
    return {"content": content, "required": bool(required)}
