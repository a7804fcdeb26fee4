"""A call's progress on the wire: JSON-RPC notifications in an event stream, then the response."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from granian.rsgi import RSGIProtocolClosed

from cordis_protocol import json_codec, rpc, sse
from cordis_runtime.event_stream import EventStream
from cordis_runtime.http import Request, Response
from cordis_sdk.context import Listener


async def with_progress(
    request: Request, answer: Callable[[Request, Listener], Awaitable[Response]]
) -> Response | None:
    """A call that reports nothing is answered as plain JSON."""
    loop, stream = asyncio.get_running_loop(), EventStream(request)

    def put(event: bytes) -> None:
        stream.put(event, may_drop=True)

    def listener(update: dict[str, Any]) -> None:
        message = {"jsonrpc": "2.0", "method": rpc.PROGRESS, "params": update}
        with contextlib.suppress(RuntimeError):  # a thread has outlived the loop
            loop.call_soon_threadsafe(put, sse.encode(json_codec.encode(message)))

    with contextlib.closing(stream), contextlib.suppress(RSGIProtocolClosed):
        response = await answer(request, listener)
        if not stream.started:
            return response
        send = await stream.finish()
        await send(sse.encode(response.body))
    return None
