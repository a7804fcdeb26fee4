"""Request bodies: which media type to send, its schema, and how to write it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.openapi import forms
from cordis_harness.backends.openapi.document import Document, Json
from cordis_harness.backends.openapi.media import (
    FORM,
    JSON,
    essence,
    is_concrete,
    is_json,
    is_text,
)
from cordis_harness.backends.openapi.parameters import query_string, text
from cordis_harness.core import multipart
from cordis_protocol import json_codec

Write = Callable[[Any], tuple[str, bytes]]  # gives the content type too
Writable = tuple[Json, Write]  # a schema, and how to write a value that fits it

_JSON_PATCH = "application/json-patch+json"
_MERGE_PATCH = "application/merge-patch+json"
_PATCH_LIST = {
    "type": "array",
    "description": "A JSON Patch (RFC 6902)",
    "items": {
        "type": "object",
        "properties": {
            "op": {"enum": ["add", "remove", "replace", "move", "copy", "test"]},
            "path": {"type": "string"},
            "from": {"type": "string"},
            "value": {},
        },
        "required": ["op", "path"],
    },
}


@dataclass(frozen=True, slots=True)
class Body:
    schema: Json
    write: Write
    is_required: bool


def body_of(document: Document, described: Any) -> Body | None:
    request_body = document.resolve(described)
    content = document.content(request_body)
    if not content:
        return None
    ranked = sorted(
        content, key=lambda name: _rank(name, document.schema(content[name].get("schema")))
    )
    schema, write = _writable(document, {name: content[name] for name in ranked})
    is_required = request_body.get("required") is True
    is_closed = schema.get("additionalProperties") is False
    if is_closed and schema.get("properties") == {} and len(schema) <= 3 and not is_required:
        return None  # it can hold nothing
    if description := text_of(request_body.get("description")):
        schema = {"description": description, **schema}
    return Body(schema, write, is_required)


def _rank(media_type: str, schema: Json) -> tuple[bool, ...]:
    bare = essence(media_type)
    return (
        bare in (FORM, multipart.MEDIA_TYPE) and schema.get("type") == "array",  # it has no names
        bare != JSON,
        bare != _MERGE_PATCH,
        not is_json(bare),
        bare == _JSON_PATCH,
        bare != FORM,
        bare != multipart.MEDIA_TYPE,
        bare != "*/*",
        not is_text(bare),
        not is_concrete(media_type),
    )


def _writable(document: Document, content: dict[str, Json]) -> Writable:
    """`content` has the preferred media type first. The value may choose another."""
    by_essence = {essence(name): media for name, media in reversed(content.items())}
    chosen, media = next(iter(content.items()))
    bare, schema = essence(chosen), document.schema(media.get("schema"))
    if bare.startswith("multipart/"):
        parts = forms.Multipart(
            document, bare if is_concrete(bare) else multipart.MEDIA_TYPE, media
        )
        return parts.schema, parts.write
    raw = [name for name in content if not (is_json(name) or is_text(name) or "multipart/" in name)]
    if raw and forms.is_binary(schema):
        return _bytes(raw)
    if bare == _MERGE_PATCH:
        schema = _with_deletions(schema)
    if is_json(bare) or bare == "*/*":
        usual = _json(chosen if is_concrete(chosen) else JSON, schema)
    elif bare == FORM:
        usual = _form(schema, members(media, "encoding"))
    else:
        return _text(bare, schema) if is_text(bare) else _bytes(raw)
    # Some generators list JSON Patch beside JSON for every body, so that says nothing.
    if _JSON_PATCH in by_essence and bare != _JSON_PATCH:
        patch = document.schema(by_essence[_JSON_PATCH].get("schema"))
        if bare != JSON or (patch.get("type") == "array" and schema.get("type") == "object"):
            return _or_patch_list(usual, patch)
    if multipart.MEDIA_TYPE in by_essence:
        parts = forms.Multipart(document, multipart.MEDIA_TYPE, by_essence[multipart.MEDIA_TYPE])
        if parts.files:
            return _or_with_files(document, usual, parts)
    return usual


def _json(media_type: str, schema: Json) -> Writable:
    return schema, lambda value: (media_type, json_codec.encode(value))


def _with_deletions(schema: Json) -> Json:
    """In a merge patch, null deletes a field. A model's null would else be taken as "not given"."""
    required = items_of(schema.get("required"))
    fields = {
        name: field if name in required else {"anyOf": [field, {"type": "null"}]}
        for name, field in members(schema, "properties").items()
    }
    return schema | {"properties": fields} if fields else schema


def _form(schema: Json, encodings: Json) -> Writable:
    def write(value: Any) -> tuple[str, bytes]:
        if isinstance(value, str):
            return FORM, value.encode()
        return FORM, query_string(forms.form_pairs(value, encodings)).encode()

    return schema | {"type": "string" if schema.get("type") == "string" else "object"}, write


def _text(media_type: str, schema: Json) -> Writable:
    content_type = f"{media_type if is_concrete(media_type) else 'text/plain'}; charset=utf-8"
    if schema.get("type") not in ("string", "integer", "number", "boolean"):
        schema = {"type": "string", "contentMediaType": media_type}
    return schema, lambda value: (content_type, text(value).encode())


def _bytes(media_types: list[str]) -> Writable:
    declared = next(filter(is_concrete, media_types), "")
    is_fixed = media_types == [declared] and "octet-stream" not in declared
    schema = forms.BASE64 if is_fixed else forms.FILE
    return dict(schema), lambda value: forms.file_of("body", value, declared)


def _or_patch_list(usual: Writable, patch: Json) -> Writable:
    """An object is a merge patch, and a list a JSON patch."""
    schema, write = usual
    listed, write_list = _json(_JSON_PATCH, patch if patch.get("type") == "array" else _PATCH_LIST)
    either = {"anyOf": [{"type": "object", **schema}, listed]}
    return either, lambda value: (write_list if isinstance(value, list) else write)(value)


def _or_with_files(document: Document, usual: Writable, parts: forms.Multipart) -> Writable:
    """Multipart for a value with a file or a field that only multipart has, else as usual."""
    schema, write = usual
    own, theirs = members(schema, "properties"), members(parts.schema, "properties")
    only_multipart = theirs.keys() - own.keys() if own else set()
    merged = theirs | own
    for name in parts.files & theirs.keys():
        if name in own and document.schema(own[name]) != {} and not _is_bytes(document, own[name]):
            parts.may_be_text.add(name)
            merged[name] = {"anyOf": [own[name], *_named_files(theirs[name])]}
        else:
            merged[name] = theirs[name]

    def write_either(value: Any) -> tuple[str, bytes]:
        needs_multipart = any(
            item is not None and (name in only_multipart or parts.is_file(name, item))
            for name, field in members(value).items()
            for item in (field if isinstance(field, list) else [field])
        )
        return (parts.write if needs_multipart else write)(value)

    if not (own and theirs):
        is_described = bool(schema) and not forms.is_binary(schema)
        return ({"anyOf": [parts.schema, schema]} if is_described else parts.schema), write_either
    required = [
        n for n in items_of(schema.get("required")) if n in items_of(parts.schema.get("required"))
    ]
    return schema | {"properties": merged, "required": required}, write_either


def _is_bytes(document: Document, source: Any) -> bool:
    schema = document.schema(source)
    return forms.is_binary(schema) or forms.is_binary(document.schema(schema.get("items")))


def _named_files(files: Json) -> list[Json]:
    is_list = files.get("type") == "array"
    return [{"type": "array", "items": forms.NAMED_FILE} if is_list else forms.NAMED_FILE]
