"""What an operation answers: its output schema, and its answers as values."""

import base64
import re
from email.message import Message
from typing import Any

from cordis_harness.backends.http import HttpReply
from cordis_harness.backends.loose import members, text_of
from cordis_harness.backends.openapi.document import Document, Json
from cordis_harness.backends.openapi.forms import BASE64, is_binary
from cordis_harness.backends.openapi.media import (
    BYTES,
    JSON,
    essence,
    is_concrete,
    is_json,
    is_text,
)
from cordis_harness.core.call import Reply
from cordis_harness.core.credentials import Credentials
from cordis_protocol import json_codec

_NO_CONTENT = ("204", "205", "304")
_ALWAYS_PASSED_ON = ("link", "location")
_NEVER_PASSED_ON = {"set-cookie", "set-cookie2", "cookie", "content-type"}
_ABOUT_ERRORS = re.compile("error|fail|problem", re.IGNORECASE)
_STARTS_AS_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*[{\["]')
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_NULL, _TEXT = {"type": "null"}, {"type": "string"}
_FILE = {
    "type": "object",
    "properties": {"media_type": _TEXT, "base64": BASE64},
    "required": ["media_type", "base64"],
}


class Responses:
    """`schemas` describe its results, one of which fits each; none if a result may be anything.

    It `is_conditional` if a caller can ask for a 304.
    """

    def __init__(
        self, document: Document, verb: str, described: Json, *, is_conditional: bool
    ) -> None:
        responses = {s.upper(): document.resolve_or_keep(r) for s, r in described.items()}
        self._verb = verb
        self._statuses = frozenset(responses)
        named = (name.lower() for r in responses.values() for name in members(r, "headers"))
        declared = (name for name in named if name not in _NEVER_PASSED_ON and name.isascii())
        self._headers = tuple(dict.fromkeys((*_ALWAYS_PASSED_ON, *declared)))
        self._unparsed: set[str] = set()  # media types that are declared as text or bytes
        self._accepted: list[str] = []
        self.schemas: list[Any] = []
        results = {s: r for s, r in responses.items() if s.startswith(("2", "3"))}
        if not any(status.startswith("2") for status in results):
            other = responses.get("DEFAULT", {})
            results["200"] = (
                {} if _ABOUT_ERRORS.search(text_of(other.get("description"))) else other
            )
        if not is_conditional:
            results.pop("304", None)
        for status, response in results.items():
            for schema in self._schemas_of(document, status, document.content(response)):
                self.schemas += [] if schema in self.schemas else [schema]
        self._expects_json = any(map(is_json, self._accepted))
        if {} in self.schemas:
            self.schemas = []
        self._may_be_text = not self.schemas or any(s.get("type") == "string" for s in self.schemas)
        self.accept = ", ".join(dict.fromkeys(self._accepted)) if self._expects_json else "*/*"

    def is_result(self, status: int) -> bool:
        """A 303 after a write says that it was done, and where to see the outcome."""
        is_write = self._verb not in ("GET", "HEAD")
        if 200 <= status < 300 or status == 304 or (status == 303 and is_write):
            return True
        return 300 <= status < 400 and not self._statuses.isdisjoint((str(status), "3XX"))

    def headers_of(self, answer: HttpReply, credentials: Credentials) -> dict[str, str]:
        """A link to the next page repeats the query, and so any key of the operator's in it."""
        sent = answer.headers
        found = {name: ", ".join(sent.getall(name)) for name in self._headers if name in sent}
        return credentials.redactor.value(found) if found else found

    def reply(self, answer: HttpReply, credentials: Credentials) -> Reply:
        http = {"status": answer.status, "headers": self.headers_of(answer, credentials)}
        body, content_type = answer.body, answer.headers.get("content-type", BYTES)
        says_json = content_type == JSON or is_json(content_type)
        is_redirect_page = answer.status >= 300 and not says_json
        if is_redirect_page or self._verb == "HEAD":
            return Reply(None, http=http)
        if says_json or self._is_mislabelled_json(content_type, body):
            if not body:
                return Reply(None, http=http)
            try:
                value = answer.decoded or json_codec.decode(body, repair=True)
                return Reply(value, len(body), http=http)
            except json_codec.JsonError:
                pass
        if answer.status in (204, 205) or not (body or is_text(content_type)):
            return Reply(None, http=http)
        is_readable = says_json or is_text(content_type) or self._is_unlabelled_text(answer)
        if is_readable and (text := _decoded(answer)) is not None:
            broken = "its answer is labelled as JSON, and is not" if says_json else None
            return Reply(text, len(body), violation=broken, http=http)
        media_type, data = essence(content_type), base64.b64encode(body).decode()
        kind = media_type.partition("/")[0]
        block = {"type": kind, "data": data, "mimeType": media_type}
        content = [block] if kind in ("image", "audio") else None
        return Reply({"media_type": media_type, "base64": data}, len(body), content, http=http)

    def _is_mislabelled_json(self, content_type: str, body: bytes) -> bool:
        """Servers often label JSON as text, or not at all. But the text `1.10` is no number."""
        if not self._expects_json or essence(content_type) in self._unparsed:
            return False
        return not (body and self._may_be_text) or bool(_STARTS_AS_JSON.match(body))

    def _is_unlabelled_text(self, answer: HttpReply) -> bool:
        is_open = "content-type" not in answer.headers and all(map(is_text, self._unparsed))
        return is_open and not _CONTROL.search(answer.body)

    def _schemas_of(self, document: Document, status: str, content: dict[str, Json]) -> list[Any]:
        if self._verb == "HEAD" or status in _NO_CONTENT:
            return [_NULL]
        as_json = min(
            (name for name in content if is_json(name) or essence(name) == "*/*"),
            key=lambda name: (essence(name) != JSON, not is_concrete(name)),
            default=None,
        )
        schema = document.schema(content[as_json].get("schema")) if as_json else {}
        if status.startswith("3"):
            return [schema, _NULL] if schema else [_NULL]
        if is_binary(schema) or not (as_json and is_json(as_json)):
            is_structured = bool(schema) and schema.get("type") not in ("string", "file")
            as_json = as_json if is_structured and not is_binary(schema) else None
        if as_json is None:
            self._unparsed.update(map(essence, content))
            self._accepted += [f"{essence(n)};q=0.5" for n in content if is_concrete(n)]
            return [{}]
        self._accepted.insert(0, as_json if is_concrete(as_json) else JSON)
        schemas = [schema]
        for name, media in content.items():
            own = document.schema(media.get("schema"))
            is_bare = own.get("type") in ("string", "file") or not own
            if is_bare and not is_json(name) and essence(name) != "*/*":
                self._unparsed.add(essence(name))
                schemas.append(_TEXT if is_text(name) else _FILE)
        return schemas


def _decoded(answer: HttpReply) -> str | None:
    """Its text; None if that is not in the charset that it names, or else UTF-8."""
    header = Message()
    header["content-type"] = answer.headers.get("content-type", "")
    try:
        return answer.body.decode(header.get_content_charset("utf-8"))
    except (LookupError, ValueError):
        return None
