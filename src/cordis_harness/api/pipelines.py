"""`GET /api/v1/pipelines` and `POST /api/v1/pipelines/{id}/run`."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from cordis_harness.api import answers
from cordis_harness.api.envelope import Envelope
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.call import Call
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target
from cordis_harness.pipelines.registry import Registry, bound_of, graph_of
from cordis_harness.pipelines.run import Report
from cordis_protocol import sse
from cordis_protocol.json_codec import encode
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime.http import Request, Response, json_response

_ENVELOPE = Envelope("http", "input")
_KEEP_ALIVE_S = 15
_LARGE = 4 << 20  # bytes

Send = Callable[[bytes], Awaitable[None]]


class PipelineRoutes:
    def __init__(self, catalog: Catalog, registry: Registry) -> None:
        self._catalog = catalog
        self._registry = registry

    def add_to(self, router: Router) -> None:
        router.add("GET", "/api/v1/pipelines", Access.CALL, self._list)
        router.add("POST", "/api/v1/pipelines/{id}/run", Access.CALL, self._run)

    async def _list(self, request: Request, caller: Caller) -> Response:
        await self._catalog.settled()
        return json_response([_entry(target, caller) for target in self._visible(caller)])

    async def _run(self, request: Request, caller: Caller) -> Response | None:
        name = (request.path_params or {})["id"]
        call, fields = await _ENVELOPE.read(request, caller)
        target = self._named(name, caller)
        if not bound_of(target).is_whole:  # a form's fields are typed by the nodes' contracts
            await self._registry.checked(name)
            target = self._named(name, caller)
        _ENVELOPE.fit(call, fields, target)
        if sse.CONTENT_TYPE in request.headers.get("accept", ""):
            return await _with_progress(request, target, call)
        return await _answer(request, *await _outcome(target, call))

    def _visible(self, caller: Caller) -> list[Target]:
        return [t for t in self._catalog.index.visible(caller) if t.kind == "pipeline"]

    def _named(self, name: str, caller: Caller) -> Target:
        try:
            target = self._catalog.find(name, name, caller)
            if target.kind == "pipeline":
                return target
        except Failure as failure:
            if failure.kind != "not_found":
                raise
        hint = did_you_mean(name, [target.id for target in self._visible(caller)][:200])
        raise Failure("not_found", f"There is no pipeline {shorten(name)!r}{hint}")


def _entry(target: Target, caller: Caller) -> dict[str, Any]:
    bound = bound_of(target)
    status = "REJECTED" if bound.faults else "READY" if bound.is_whole else "UNCHECKED"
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


async def _outcome(target: Target, call: Call) -> tuple[dict[str, Any], Response]:
    """The answer's body, and its status and headers."""
    try:
        return answers.reply_body(call, await target.service(call)), json_response({})
    except Failure as failure:
        return answers.failure_body(call, failure), answers.failure_response(failure, {})


async def _answer(request: Request, body: dict[str, Any], head: Response) -> Response | None:
    if not _is_large(body):
        return Response(head.status, encode(body), head.headers)
    await _send_json(request.stream(head.headers, head.status), body)
    return None


async def _with_progress(request: Request, target: Target, call: Call) -> Response | None:
    """A run that is refused before any node starts gets an ordinary answer, with its status."""
    events: asyncio.Queue[bytes | None] = asyncio.Queue()  # at most two for each node
    relay: asyncio.Task[Send] | None = None

    def tell(event: dict[str, Any]) -> None:
        nonlocal relay
        relay = relay or asyncio.create_task(_relay(events, request.stream(sse.HEADERS)))
        events.put_nowait(sse.encode(encode(event), "node"))

    call.progress = tell
    try:
        body, head = await _outcome(target, call)
        if relay is None:
            return await _answer(request, body, head)
        events.put_nowait(None)
        send = await relay
    finally:
        call.progress = None  # the stream ends only when nothing refers to it any more
        if relay:
            relay.cancel()
            relay = None
    await send(b"event: %b\ndata: " % (b"result" if "result" in body else b"error"))
    await _send_json(send, body)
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
