"""What an operation answers: its output schema, and its answers as values."""

import base64
from email.message import Message
from typing import Any

from cordis_harness.backends.http import HttpReply
from cordis_harness.backends.loose import members
from cordis_harness.backends.openapi.bodies import (
    BYTES,
    JSON,
    MEDIA_TYPE,
    essence,
    is_json,
    is_text,
)
from cordis_harness.backends.openapi.document import Document
from cordis_harness.core.call import Reply
from cordis_harness.core.failure import violation

_NO_CONTENT = ("204", "205")


class Responses:
    def __init__(self, document: Document, verb: str, described: dict[str, Any]) -> None:
        self.statuses = {status.upper() for status in described}
        successes = {status: r for status, r in described.items() if status.startswith("2")}
        if not successes and "default" in described:
            successes = {"200": described["default"]}
        schemas: list[dict[str, Any]] = []
        offered: list[str] = []
        for status, response in successes.items():
            content = members(document.resolve(response), "content")
            offered += map(essence, content)
            as_json = next(filter(is_json, content), "*/*")
            schema = document.resolve(members(content, as_json).get("schema"))
            if verb == "HEAD" or status in _NO_CONTENT:
                schema = {"type": "null"}
            elif as_json == "*/*" and schema.get("type") == "string":
                schema = {}  # text or bytes, rather than JSON
            if schema not in schemas:
                schemas.append(schema)
        self.schema = {} if not schemas or {} in schemas else _any_of(schemas)
        self._is_typed = bool(self.schema)
        wanted = [media for media in offered if is_json(media) and MEDIA_TYPE.fullmatch(media)]
        self.accept = wanted[0] if wanted else JSON if self._is_typed and offered else "*/*"

    def reply(self, answer: HttpReply) -> Reply:
        body = answer.body
        if self._is_typed:
            return Reply(answer.json() if body else None, len(body))
        media_type = answer.headers.get("content-type", BYTES)
        if is_text(media_type):
            return Reply(_decoded(body, media_type), len(body))
        if not body or is_json(media_type):
            return Reply(answer.json() if body else None, len(body))
        media_type, data = essence(media_type), base64.b64encode(body).decode()
        kind = media_type.partition("/")[0]
        block = {"type": kind, "data": data, "mimeType": media_type}
        content = [block] if kind in ("image", "audio") else None
        return Reply({"media_type": media_type, "base64": data}, len(body), content)


def _any_of(schemas: list[dict[str, Any]]) -> dict[str, Any]:
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


def _decoded(body: bytes, content_type: str) -> str:
    header = Message()
    header["content-type"] = content_type
    try:
        return body.decode(header.get_content_charset("utf-8"))
    except (LookupError, ValueError):
        raise violation("its text is not in the charset that it names, or else UTF-8") from None
