"""Answers that are sent in parts: a call's progress as events, and a run's large report."""

import contextlib
from collections.abc import Awaitable
from typing import Any

from granian.rsgi import RSGIProtocolClosed

from cordis_harness.api import answers
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Outcome
from cordis_harness.pipelines.run import Report
from cordis_protocol import sse
from cordis_protocol.json_codec import encode
from cordis_runtime.event_stream import EventStream, Send
from cordis_runtime.http import Request, Response

_LARGE = 4 << 20  # bytes


def wants_events(request: Request) -> bool:
    return sse.CONTENT_TYPE in request.headers.get("accept", "")


async def answer(
    request: Request, call: Call, result: Reply | Failure, meta: dict[str, Any] | None = None
) -> Response | None:
    body = _body_of(call, result, meta)
    if not _is_large(body):
        return answers.response_of(result, body)
    head = answers.response_of(result, None)
    await _send_json(request.stream(head.headers, head.status), body)
    return None


async def with_progress(
    request: Request, call: Call, running: Awaitable[Outcome], meta: dict[str, Any] | None = None
) -> Response | None:
    """A call that fails before its first event gets an ordinary answer, with its status.

    So does one that succeeds with none, if the caller accepts JSON too. `meta` joins the
    answer's, as it is once `running` has ended.
    """
    with (
        contextlib.closing(EventStream(request)) as stream,
        contextlib.suppress(RSGIProtocolClosed),
    ):

        def tell(event: dict[str, Any]) -> None:
            name = "node" if "status" in event else "progress"
            stream.put(sse.encode(encode(event), name), may_drop=name == "progress")

        call.progress = tell
        result = (await running).result
        succeeded = isinstance(result, Reply)
        takes_json = "application/json" in request.headers.get("accept", "")
        if not stream.started and (takes_json or not succeeded):
            return await answer(request, call, result, meta)
        send = await stream.finish()
        await send(b"event: %b\ndata: " % (b"result" if succeeded else b"error"))
        await _send_json(send, _body_of(call, result, meta))
        await send(b"\n\n")
    return None


def _body_of(call: Call, result: Reply | Failure, meta: dict[str, Any] | None) -> dict[str, Any]:
    body = answers.body_of(call, result)
    if meta:
        body["meta"] |= meta
    return body


def _is_large(body: dict[str, Any]) -> bool:
    return isinstance(report := body.get("nodes"), Report) and report.size > _LARGE


async def _send_json(send: Send, body: dict[str, Any]) -> None:
    """A large report goes a node at a time: whole, it would double what the run holds."""
    if not _is_large(body):
        return await send(encode(body))
    rest = {key: value for key, value in body.items() if key != "nodes"}
    await send(encode(rest)[:-1])
    before = b',"nodes":{'
    for name, entry in body["nodes"].items():
        await send(before + encode(name) + b":")
        await send(encode(entry))
        before = b","
    return await send(b"}}")
