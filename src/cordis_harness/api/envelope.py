"""Parses what a caller sent, as JSON or as a form, into a Call."""

import base64
import io
import time
from collections.abc import Callable
from typing import Any

import python_multipart

from cordis_harness.api.trace_context import incoming_trace
from cordis_harness.core.call import Call, CallRequest, Name
from cordis_harness.core.failure import Failure, wrong_type
from cordis_harness.core.principal import Caller
from cordis_harness.core.room import take_room
from cordis_harness.core.target import Adapt
from cordis_harness.policies import intake
from cordis_harness.policies.coerce import coerced
from cordis_protocol import json_codec, json_weight, large_json, rpc
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime import memory
from cordis_runtime.http import Request

_MAX_FORM_PARTS = 1000
COMMON_KEYS = ("context", *rpc.META_PARAMS)
_JSON_PARTS = ("context", "timeout_ms", "retry_count")


def parse_json(body: bytes) -> Any:
    if len(body) >= memory.SMALL:
        _make_room(body)
    try:
        return json_codec.decode(body)
    except json_codec.JsonError as error:
        raise _unreadable(error) from None


async def parse_body(body: bytes) -> Any:
    """For text that may be large."""
    if len(body) >= memory.SMALL:
        _make_room(body)
    try:
        is_small = len(body) < large_json.LARGE
        return json_codec.decode(body) if is_small else await large_json.decode(body)
    except json_codec.JsonError as error:
        raise _unreadable(error) from None


def _make_room(text: bytes) -> None:
    """For its value, and for the copy that goes to a plugin."""
    take_room(json_weight.of_text(text) + len(text))


def _unreadable(error: json_codec.JsonError) -> Failure:
    if isinstance(error, json_codec.TooManyValuesError):
        return Failure("too_large", str(error))
    if isinstance(error, json_codec.TooDeepError):
        return Failure("invalid_request", str(error))
    return Failure("parse_error", f"Parse error: {error}")


def as_params(given: Any) -> dict[str, Any]:
    if type(given) is dict or given is None:
        return given or {}
    message = "Invalid params: they must be an object"
    raise Failure("invalid_params", message, path="", suggestion='send {"name": value}')


def new_call(
    request: Request,
    caller: Caller,
    way_in: str,
    name: Name,
    params: Any,
    context: Any,
    carrier: dict[str, Any] | None = None,
) -> Call:
    """The last three are as sent, and may be None. `carrier` outranks the trace headers."""
    if context is None:
        context = {}
    elif type(context) is not dict:
        raise wrong_type("context", "an object")
    if caller.is_verified:
        context = caller.verified(context)
    request.trace_id, parent_span_id, sampled, relayed = incoming_trace(request.headers, carrier)
    asked = CallRequest(
        name, as_params(params), caller.principal(context), context, (way_in,),
        request.trace_id, parent_span_id, sampled, None, None, None, None, relayed,
    )  # fmt: skip
    return Call(asked, caller, time.monotonic(), body_size=request.body_size)


def checked_fields(fields: Any, known: frozenset[str], holder: str) -> dict[str, Any]:
    if type(fields) is not dict:
        raise Failure("invalid_request", "The body must be one JSON object")
    if not known.issuperset(fields):
        stray = shorten(next(name for name in fields if name not in known))
        hint = did_you_mean(stray, known) or f"; a tool's input goes in `{holder}`"
        raise Failure("invalid_request", f"Unknown key {stray!r}{hint}", path=f"/{stray}")
    return fields


class Envelope:
    """The layout of one route's body: the key that holds the params, and its own text keys."""

    def __init__(
        self,
        holder: str,
        name_of: Callable[[Request, dict[str, Any]], Name],
        text_keys: tuple[str, ...] = (),
    ) -> None:
        self._holder, self._name_of, self._text_keys = holder, name_of, text_keys
        self._known = frozenset((holder, *text_keys, *COMMON_KEYS))

    async def read(self, request: Request, caller: Caller) -> tuple[Call, Adapt | None]:
        body, adapt = await request.body(), None
        content_type = request.headers.get("content-type", "")
        if content_type.startswith("multipart/form-data"):
            fields, adapt = self._form(body, content_type)
        else:
            fields = checked_fields(await parse_body(body), self._known, self._holder)
        for key in self._text_keys:
            if key in fields and not isinstance(fields[key], str | None):
                raise wrong_type(key, "a string")
        name, params = self._name_of(request, fields), fields.get(self._holder)
        call = new_call(request, caller, "http", name, params, fields.get("context"))
        intake.apply_bounds(call, fields)
        return call, adapt

    def _form(self, body: bytes, content_type: str) -> tuple[dict[str, Any], Adapt]:
        """Its plain fields are all text, so the schema decides which stand for other types."""
        take_room(3 * len(body))  # its parts, their base64, and the copy that goes to a plugin
        fields: dict[str, Any] = {}
        plain: set[str] = set()
        params: dict[str, Any] = {}
        for name, data, is_file in _form_parts(body, content_type):
            # `params.method` names a param that would otherwise be taken for the envelope's own.
            into = (
                fields if name in self._known and (name == self._holder or not is_file) else params
            )
            name = name if into is fields else name.removeprefix(f"{self._holder}.")
            if name in into:
                raise Failure("invalid_request", f"The form has two parts named {shorten(name)!r}")
            if into is fields and name in (self._holder, *_JSON_PARTS):
                fields[name] = parse_json(data)
            elif is_file:
                params[name] = base64.b64encode(data).decode()
            else:
                into[name] = _text(data)
                if into is params:
                    plain.add(name)
        given = fields.get(self._holder, {})
        fields[self._holder] = given | params if isinstance(given, dict) else given
        return fields, lambda target, params: coerced(params, target.method.input, only=plain)


def _form_parts(body: bytes, content_type: str) -> list[tuple[str, bytes, bool]]:
    parts: list[tuple[str, bytes, bool]] = []
    ended: list[bool] = []

    def add(name: bytes | None, data: bytes, *, is_file: bool) -> None:
        if len(parts) >= _MAX_FORM_PARTS:
            raise Failure("too_large", f"A form may have at most {_MAX_FORM_PARTS} parts")
        parts.append((_text(name or b""), data, is_file))

    def on_file(file: Any) -> None:
        in_memory: io.BytesIO = file.file_object
        add(file.field_name, in_memory.getvalue(), is_file=True)

    boundary = python_multipart.multipart.parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:  # as when the header is set by hand
        raise Failure("parse_error", "Parse error: the form's Content-Type names no boundary")
    try:
        parser = python_multipart.FormParser(
            "multipart/form-data",
            lambda field: add(field.field_name, field.value or b"", is_file=False),
            on_file,
            lambda: ended.append(True),
            boundary=boundary,
            config={"MAX_MEMORY_FILE_SIZE": len(body) + 1},
        )
        parser.write(body)
        parser.finalize()
    except ValueError:
        ended.clear()
    if not ended:
        raise Failure("parse_error", "Parse error: the body is not a whole multipart form")
    return parts


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise Failure("parse_error", "Parse error: a form field is not UTF-8 text") from None
