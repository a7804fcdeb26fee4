"""Reads what a caller sent, as JSON or as a form, into a Call."""

import base64
import io
import time
from typing import Any

import python_multipart

from cordis_harness.core.call import Call
from cordis_harness.core.failure import Failure, wrong_type
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target
from cordis_harness.policies import intake
from cordis_harness.policies.coerce import coerced
from cordis_protocol import json_codec, large_json, rpc, trace
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime.http import Request

_MAX_FORM_PARTS = 1000
_COMMON = ("context", *rpc.META_PARAMS)
_JSON_PARTS = ("context", "timeout_ms", "retry_count")


def parse_json(body: bytes) -> Any:
    try:
        return json_codec.decode(body)
    except json_codec.JsonError as error:
        raise _unreadable(error) from None


async def parse_body(body: bytes) -> Any:
    """For text that may be large."""
    try:
        return await large_json.decode(body)
    except json_codec.JsonError as error:
        raise _unreadable(error) from None


def _unreadable(error: json_codec.JsonError) -> Failure:
    if isinstance(error, json_codec.TooManyValuesError):
        return Failure("too_large", str(error))
    if isinstance(error, json_codec.TooDeepError):
        return Failure("invalid_request", str(error))
    return Failure("parse_error", f"Parse error: {error}")


def new_call(traceparent: str | None, caller: Caller, door: str, params: Any, context: Any) -> Call:
    """`door` names the way in. `params` and `context` are as sent, and may be None."""
    if params is not None and type(params) is not dict:
        raise Failure(
            "invalid_params",
            "Invalid params: they must be an object",
            path="",
            suggestion='send {"name": value}',
        )
    if context is not None and type(context) is not dict:
        raise wrong_type("context", "an object")
    trace_id, parent_span_id, sampled = trace.parse_traceparent(traceparent)
    return Call(
        params=params or {},
        caller=caller,
        context=context or {},
        started=time.monotonic(),
        trace_id=trace_id,
        parent_span_id=parent_span_id,
        sampled=sampled,
        intent_trace=(door,),
    )


class Envelope:
    """The layout of one route's body: the key that holds the params, and its own text keys."""

    def __init__(self, door: str, holder: str, *names: str) -> None:
        self._door = door
        self._holder = holder
        self._names = names
        self._known = frozenset((holder, *names, *_COMMON))

    async def read(self, request: Request, caller: Caller) -> tuple[Call, dict[str, Any]]:
        """The call, and the body's fields. Pass both to `fit` once the target is known."""
        body = await request.body()
        content_type = request.headers.get("content-type", "")
        if content_type.startswith("multipart/form-data"):
            fields = self._form(body, content_type)
        else:
            fields = self.checked(await parse_body(body))
        for name in self._names:
            if name in fields and not isinstance(fields[name], str | None):
                raise wrong_type(name, "a string")
        traceparent = request.headers.get("traceparent")
        call = new_call(
            traceparent, caller, self._door, fields.get(self._holder), fields.get("context")
        )
        call.input_size = len(body)
        intake.apply_bounds(call, fields)
        return call, fields

    @staticmethod
    def fit(call: Call, fields: dict[str, Any], target: Target) -> None:
        """A form's plain fields are all text, so the schema decides which stand for other types."""
        if "" in fields:
            call.params = coerced(call.params, target.method.input, only=fields[""])

    def checked(self, fields: Any) -> dict[str, Any]:
        if type(fields) is not dict:
            raise Failure("invalid_request", "The body must be one JSON object")
        if not self._known.issuperset(fields):
            stray = next(name for name in fields if name not in self._known)
            hint = did_you_mean(stray, self._known) or f"; a tool's input goes in `{self._holder}`"
            raise Failure(
                "invalid_request",
                f"Unknown key {shorten(stray)!r}{hint}",
                path=f"/{shorten(stray)}",
            )
        return fields

    def _form(self, body: bytes, content_type: str) -> dict[str, Any]:
        """Under the key "", the names of the params that came as plain text."""
        fields: dict[str, Any] = {"": set()}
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
                    fields[""].add(name)
        given = fields.get(self._holder, {})
        return fields | {self._holder: given | params if isinstance(given, dict) else given}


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

    try:
        parser = python_multipart.FormParser(
            "multipart/form-data",
            lambda field: add(field.field_name, field.value or b"", is_file=False),
            on_file,
            lambda: ended.append(True),
            boundary=python_multipart.multipart.parse_options_header(content_type)[1].get(
                b"boundary"
            ),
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
