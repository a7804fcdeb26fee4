"""`GET /api/v1/pipelines` and `POST /api/v1/pipelines/{id}/run`."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from granian.rsgi import RSGIProtocolClosed

from cordis_harness.api import answers
from cordis_harness.api.envelope import Envelope
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.call import Call, Name, Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Dispatch, Outcome, Target
from cordis_harness.pipelines.registry import bound_of, graph_of
from cordis_harness.pipelines.run import Report
from cordis_protocol import sse
from cordis_protocol.json_codec import encode
from cordis_runtime import tasks
from cordis_runtime.http import Request, Response, json_response

_ENVELOPE = Envelope("input", lambda request, _: Name("pipeline", request.path_params["id"]))
_KEEP_ALIVE_S = 15
_LARGE = 4 << 20  # bytes

Send = Callable[[bytes], Awaitable[None]]


@dataclass
class PipelineRoutes:
    dispatch: Dispatch
    catalog: Catalog

    def add_to(self, router: Router) -> None:
        router.add("GET", "/api/v1/pipelines", Access.CALL, self._list)
        router.add("POST", "/api/v1/pipelines/{id}/run", Access.CALL, self._run)

    async def _list(self, request: Request, caller: Caller) -> Response:
        await self.catalog.settled()
        visible = self.catalog.index.visible(caller)
        return json_response([_entry(t, caller) for t in visible if t.kind == "pipeline"])

    async def _run(self, request: Request, caller: Caller) -> Response | None:
        call, adapt = await _ENVELOPE.read(request, caller)
        running = self.dispatch.call(call, adapt)
        if sse.CONTENT_TYPE in request.headers.get("accept", ""):
            return await _with_progress(request, call, running)
        return await _answer(request, call, (await running).result)


def _entry(target: Target, caller: Caller) -> dict[str, Any]:
    bound = bound_of(target)
    status = "REJECTED" if bound.faults else "READY" if bound.is_checked else "UNCHECKED"
    return {
        "id": target.id,
        "description": target.method.spec.description,
        "status": status,
        # They name files and other plugins.
        "faults": [str(fault) for fault in bound.faults] if caller.unrestricted else [],
        "idempotent": target.idempotent,
        "input_schema": target.method.input.published,
        **graph_of(target),
    }


async def _answer(request: Request, call: Call, result: Reply | Failure) -> Response | None:
    body = answers.body_of(call, result)
    if not _is_large(body):
        return answers.response_of(result, body)
    head = answers.response_of(result, None)
    await _send_json(request.stream(head.headers, head.status), body)
    return None


async def _with_progress(
    request: Request, call: Call, running: Awaitable[Outcome]
) -> Response | None:
    """A run that is refused before any node starts gets an ordinary answer, with its status."""
    events: asyncio.Queue[bytes | None] = asyncio.Queue()  # at most two for each node
    relay: asyncio.Task[Send] | None = None

    def tell(event: dict[str, Any]) -> None:
        nonlocal relay
        relay = relay or tasks.spawn(
            _relay(events, request.stream(sse.HEADERS)), expected=(RSGIProtocolClosed,)
        )
        events.put_nowait(sse.encode(encode(event), "node"))

    call.progress = tell
    try:
        result = (await running).result
        if relay is None:
            return await _answer(request, call, result)
        events.put_nowait(None)
        send = await relay
    finally:
        call.progress = None  # the stream ends only when nothing refers to it any more
        if relay:
            relay.cancel()
            relay = None
    await send(b"event: %b\ndata: " % (b"result" if isinstance(result, Reply) else b"error"))
    await _send_json(send, answers.body_of(call, result))
    await send(b"\n\n")
    return None


async def _relay(events: asyncio.Queue[bytes | None], send: Send) -> Send:
    while True:
        event: bytes | None = sse.KEEP_ALIVE
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_KEEP_ALIVE_S):
                event = await events.get()
        if event is None:
            return send
        await send(event)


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
