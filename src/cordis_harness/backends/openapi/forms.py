"""Form bodies, URL-encoded or multipart: which fields are files, and how each is written."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.openapi.document import Document, Json
from cordis_harness.backends.openapi.media import (
    BYTES,
    JSON,
    MEDIA_TYPE,
    is_concrete,
    is_json,
    is_text,
)
from cordis_harness.backends.openapi.parameters import Pairs, Parameter, refused, text
from cordis_harness.core import multipart
from cordis_protocol import json_codec

BASE64 = {"type": "string", "contentEncoding": "base64"}
NAMED_FILE = {
    "type": "object",
    "properties": {
        "base64": BASE64,
        "filename": {"type": "string"},
        "media_type": {"type": "string"},
    },
    "required": ["base64"],
    "additionalProperties": False,
}
FILE = {"anyOf": [BASE64, NAMED_FILE]}
_FILE_KEYS = {"base64", "filename", "media_type"}
_NAMED_LIKE_A_FILE = re.compile(r"(^|[_-])file$|File$")
_NOT_OF_A_FILE = ("maxLength", "readOnly")
_BRANCHES = ("allOf", "anyOf", "oneOf")
_STYLING = {"style", "explode", "allowReserved"}  # any of these outranks `contentType`
_MAX_NESTING = 6


def is_binary(schema: Json) -> bool:
    media_type = text_of(schema.get("contentMediaType"))
    is_raw = bool(media_type) and "contentEncoding" not in schema and not is_json(media_type)
    is_marked = schema.get("format") in ("binary", "file") or schema.get("type") == "file"
    return (is_raw or is_marked) and schema.get("type") != "array"


def form_pairs(fields: Any, encodings: Json) -> Pairs:
    """The fields of a URL-encoded form, percent-encoded."""
    pairs = []
    for name, value in members(fields).items():
        encoding = members(encodings, name)
        if value is None:
            continue
        if _STYLING.isdisjoint(encoding):
            as_json = is_json(text_of(encoding.get("contentType")))
            for item in value if isinstance(value, list) else [value]:
                field = Parameter(name, name, is_json=as_json or isinstance(item, dict | list))
                pairs += [] if item is None else field.pairs(item)
        else:
            pairs += Parameter.described(name, name, "query", encoding).pairs(value)
    return pairs


class Multipart:
    """A multipart body. Its `schema` takes base64 wherever the document has a file."""

    def __init__(self, document: Document, media_type: str, media: Json) -> None:
        self._document, self._media_type = document, media_type
        self._encodings = members(media, "encoding")
        self.files: set[str] = set()
        self.may_be_text: set[str] = set()  # files only when given as an object
        self._other_fields_are_files = False
        self._declared: set[str] = set()
        schema = self._with_files(media.get("schema"), 0)
        if is_binary(schema) or is_binary(document.schema(schema.get("items"))):
            # The document names no field for its file, so the commonest name is offered.
            schema = {"properties": {"file": self._field("file", schema)}}
        elif schema.get("type", "object") != "object":
            schema = {}
        self.schema = {"type": "object", **schema}

    def is_file(self, name: str, value: Any) -> bool:
        is_declared = name in self._declared or name in self.files
        if name in self.may_be_text or not (is_declared or self._other_fields_are_files):
            return isinstance(value, dict) and "base64" in value and value.keys() <= _FILE_KEYS
        return name in self.files or not is_declared

    def write(self, fields: Any) -> tuple[str, bytes]:
        content_type, data = multipart.encode(self._parts(members(fields)))
        return content_type.replace(multipart.MEDIA_TYPE, self._media_type), data

    def _parts(self, fields: Json) -> Iterator[multipart.Part]:
        for name, value in fields.items():
            encoding = members(self._encodings, name)
            listed = text_of(encoding.get("contentType")).split(",")
            declared = next(filter(is_concrete, map(str.strip, listed)), "")
            if value is not None and name not in self.files and not _STYLING.isdisjoint(encoding):
                field = Parameter.described(name, name, "query", encoding, encode=str)
                yield from ((key, "", item.encode()) for key, item in field.pairs(value))
                continue
            for item in value if isinstance(value, list) else [value]:
                if item is not None:
                    write = _file_part if self.is_file(name, item) else _field_part
                    yield write(name, item, declared)

    def _with_files(self, source: Any, depth: int) -> Json:
        schema = dict(self._document.schema(source))
        if depth > _MAX_NESTING:
            return schema
        if isinstance(schema.get("$ref"), str):  # with terms beside it
            schema["allOf"] = [{"$ref": schema.pop("$ref")}, *items_of(schema.get("allOf"))]
        for keyword in (k for k in _BRANCHES if isinstance(schema.get(k), list)):
            schema[keyword] = [self._with_files(branch, depth + 1) for branch in schema[keyword]]
        if fields := members(schema, "properties"):
            self._declared.update(fields)
            schema["properties"] = {name: self._field(name, own) for name, own in fields.items()}
        if others := self._as_files("", schema.get("additionalProperties"), 0):
            schema["additionalProperties"], self._other_fields_are_files = others, True
        return schema

    def _field(self, name: str, source: Any) -> Any:
        if as_files := self._as_files(name, source, 0):
            self.files.add(name)
        return as_files or source

    def _as_files(self, name: str, source: Any, depth: int) -> Json | None:
        """The schema that takes base64 in its place, if the field is a file or a list of them."""
        if not isinstance(source, dict) or depth > _MAX_NESTING:
            return None
        schema = self._document.schema(source)
        kept = {key: schema[key] for key in ("title", "description", "readOnly") if key in schema}
        if "items" in schema:
            items = self._as_files(name, schema["items"], depth + 1)
            return items and kept | {"type": "array", "items": items}
        branches = [self._document.schema(b) for k in _BRANCHES for b in items_of(schema.get(k))]
        if is_binary(schema) or (not branches and self._is_encoded_as_file(name, schema)):
            return kept | FILE
        # Django REST describes a file by its URL. Its true URL fields have a length.
        is_stored = schema.get("format") == "uri" and schema.keys().isdisjoint(_NOT_OF_A_FILE)
        if schema.get("type") == "string" and (is_stored or _NAMED_LIKE_A_FILE.search(name)):
            self.may_be_text.add(name)  # authors often leave `format: binary` out
            return kept | {"anyOf": [source, NAMED_FILE]}
        found = [self._as_files(name, branch, depth + 1) for branch in branches]
        if not any(found):
            return None
        if "allOf" in schema:
            return kept | next(filter(None, found))
        choices = [files or branch for files, branch in zip(found, branches, strict=True)]
        if any(choice.get("type") in ("string", "object") for choice in choices):
            self.may_be_text.add(name)
            choices = [NAMED_FILE if c.get("anyOf") is FILE["anyOf"] else c for c in choices]
        return kept | {"anyOf": choices}

    def _is_encoded_as_file(self, name: str, schema: Json) -> bool:
        declared = text_of(members(self._encodings, name).get("contentType")).partition(",")[0]
        is_encoded = "contentEncoding" in schema or schema.get("format") in ("byte", "base64")
        is_plain = schema.get("type", "string") == "string" and "properties" not in schema
        is_bytes = bool(declared) and not (is_json(declared) or is_text(declared))
        return is_bytes and is_plain and not is_encoded


def file_of(argument: str, value: Any, declared: str) -> tuple[str, bytes]:
    """The media type and bytes of a value that fits FILE."""
    file = value if isinstance(value, dict) else {"base64": value}
    media_type = text_of(file.get("media_type"))
    if media_type and not MEDIA_TYPE.fullmatch(media_type):
        raise refused(argument, "`media_type` is not a media type", "write it like image/png")
    try:
        data = base64.b64decode("".join(text(file.get("base64")).split()), validate=True)
    except ValueError:
        raise refused(argument, "this is not base64", "send the bytes in base64") from None
    return media_type or declared or BYTES, data


def _field_part(name: str, value: Any, declared: str) -> multipart.Part:
    is_structured = isinstance(value, dict | list)
    media_type = JSON if is_structured and not is_json(declared) else declared
    data = json_codec.encode(value) if is_json(media_type) else text(value).encode()
    return name, f"\r\nContent-Type: {media_type}" if media_type else "", data


def _file_part(name: str, value: Any, declared: str) -> multipart.Part:
    media_type, data = file_of(name, value, declared)
    filename = text_of(members(value).get("filename")) or name
    filename = multipart.escaped(filename).replace("/", "%2F")
    return name, f'; filename="{filename}"\r\nContent-Type: {media_type}', data
