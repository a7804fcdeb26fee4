"""Request bodies: which media type to send, its schema, and how to write it."""

import base64
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.offer import UnusableError
from cordis_harness.backends.openapi.document import Document
from cordis_harness.backends.openapi.parameters import Parameter, query_string, refused, text
from cordis_harness.core import multipart
from cordis_protocol import json_codec

JSON = "application/json"
BYTES = "application/octet-stream"
_FORM = "application/x-www-form-urlencoded"
_MULTIPART = multipart.MEDIA_TYPE
MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_BASE64 = {"type": "string", "contentEncoding": "base64"}
_FILE = {
    "anyOf": [
        _BASE64,
        {
            "type": "object",
            "properties": {
                "base64": _BASE64,
                "filename": {"type": "string"},
                "media_type": {"type": "string"},
            },
            "required": ["base64"],
            "additionalProperties": False,
        },
    ]
}


Write = Callable[[Any], tuple[str, bytes]]  # gives the content type too


@dataclass(frozen=True)
class Body:
    schema: Any
    write: Write
    is_required: bool


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def is_text(media_type: str) -> bool:
    bare = essence(media_type)
    return bare.startswith("text/") or bare.endswith(("/xml", "+xml", "yaml", "ndjson"))


def body_of(document: Document, described: Any) -> Body | None:
    request_body = document.resolve(described)
    content = members(request_body, "content")
    if not content:
        return None
    chosen = min(content, key=_rank)
    media = members(content[chosen])
    schema, write = _schema_and_writer(document, _concrete(essence(chosen)), media)
    if description := text_of(request_body.get("description")):
        schema = {"description": description, **schema}
    return Body(schema, write, request_body.get("required") is True)


def _rank(media_type: str) -> tuple[bool, ...]:
    bare = essence(media_type)
    return bare != JSON, not is_json(bare), bare != _FORM, bare != _MULTIPART, not is_text(bare)


def _concrete(media_type: str) -> str:
    if MEDIA_TYPE.fullmatch(media_type):
        return media_type
    if media_type == "*/*" or is_json(media_type):
        return JSON
    return "text/plain" if is_text(media_type) else BYTES


def _schema_and_writer(
    document: Document, media_type: str, media: dict[str, Any]
) -> tuple[dict[str, Any], Write]:
    schema = document.resolve(media.get("schema"))
    if is_json(media_type):
        return schema, lambda value: (media_type, json_codec.encode(value))
    if media_type == _FORM:
        return {"type": "object", **schema}, _form_writer(members(media, "encoding"))
    if media_type == _MULTIPART:
        properties = members(schema, "properties")
        files = {name: _as_files(document, field) for name, field in properties.items()}
        files = {name: field for name, field in files.items() if field}
        schema = {"type": "object", **schema, "properties": properties | files}
        return schema, lambda fields: _multipart(members(fields), set(files))
    if media_type.startswith("multipart/"):
        raise UnusableError(f"a body of the type {media_type} is not supported")
    if is_text(media_type):
        schema = schema if schema.get("type") == "string" else {"type": "string"}
        return schema, lambda value: (f"{media_type}; charset=utf-8", text(value).encode())
    return _BASE64, lambda value: (media_type, _decoded("body", value))


def _as_files(document: Document, field: Any, *, within: int = 0) -> dict[str, Any] | None:
    """The schema that takes base64 in its place, if the field is a file or a list of them."""
    schema = document.resolve(field)
    prose = {key: schema[key] for key in ("title", "description") if key in schema}
    is_raw = "contentMediaType" in schema and "contentEncoding" not in schema
    if schema.get("format") == "binary" or (
        is_raw and not is_json(str(schema["contentMediaType"]))
    ):
        return prose | _FILE
    if within > 1:
        return None
    if "items" in schema and _as_files(document, schema["items"], within=within + 1):
        return prose | {"type": "array", "items": _FILE}
    for choice in items_of(schema.get("anyOf")):
        if found := _as_files(document, choice, within=within + 1):
            return prose | found
    return None


def _form_writer(encodings: dict[str, Any]) -> Write:
    def write(fields: Any) -> tuple[str, bytes]:
        pairs = []
        for name, value in members(fields).items():
            encoding = members(encodings, name)
            style = text_of(encoding.get("style")) or "form"
            is_styled = "style" in encoding or "explode" in encoding
            explode = bool(encoding.get("explode", style == "form"))
            if value is not None:
                as_json = isinstance(value, dict) and not is_styled
                pairs += Parameter(name, name, style, explode, as_json).pairs(value)
        return _FORM, query_string(pairs).encode()

    return write


def _multipart(fields: dict[str, Any], files: set[str]) -> tuple[str, bytes]:
    return multipart.encode(
        (name, *(_file_part(name, item) if name in files else _field_part(item)))
        for name, value in fields.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    )


def _field_part(value: Any) -> tuple[str, bytes]:
    head = f"\r\nContent-Type: {JSON}" if isinstance(value, dict | list) else ""
    return head, text(value).encode()


def _file_part(name: str, value: Any) -> tuple[str, bytes]:
    file = value if isinstance(value, dict) else {"base64": value}
    media_type = text_of(file.get("media_type")) or BYTES
    if not MEDIA_TYPE.fullmatch(media_type):
        raise refused(name, "`media_type` is not a media type", "write it like image/png")
    filename = multipart.escaped(text_of(file.get("filename")) or name).replace("/", "%2F")
    return f'; filename="{filename}"\r\nContent-Type: {media_type}', _decoded(
        name, file.get("base64")
    )


def _decoded(argument: str, value: Any) -> bytes:
    try:
        return base64.b64decode("".join(text(value).split()), validate=True)
    except ValueError:
        raise refused(argument, "this is not base64", "send the bytes in base64") from None
