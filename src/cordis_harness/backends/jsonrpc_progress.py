"""Reads a `jsonrpc` answer that comes as an event stream: progress, and then the response."""

import contextlib
from typing import Any

from cordis_harness.backends.http import HttpReply, connection_failure
from cordis_harness.backends.loose import members
from cordis_harness.backends.reading import Reading
from cordis_harness.backends.senders import Response
from cordis_harness.core.call import Progress
from cordis_harness.core.failure import violation
from cordis_harness.core.redactor import Redactor
from cordis_protocol import json_codec, large_json, rpc, sse
from cordis_runtime.transport import TRANSPORT_ERRORS

ACCEPT = f"application/json, {sse.CONTENT_TYPE}"


async def read(
    response: Response, room: Reading, limit: int, progress: Progress, redactor: Redactor
) -> HttpReply:
    """The response, as if it had come alone. Raises Failure."""
    parser = sse.Parser(limit)
    try:
        async with contextlib.aclosing(response):
            async for chunk in response.content:
                for event in await room.events(parser, chunk):
                    message = await large_json.decode(event.data)
                    if "method" not in members(message):
                        return HttpReply(200, response.headers, event.data, message)
                    if message["method"] == rpc.PROGRESS:
                        _report(members(message, "params"), progress, redactor)
    except (sse.EventTooLargeError, json_codec.JsonError) as error:
        raise violation(f"its answer was refused: {error}") from None
    except TRANSPORT_ERRORS as error:
        raise connection_failure(error, answered=True) from None
    raise connection_failure(EOFError(), answered=True)


def _report(params: dict[str, Any], progress: Progress, redactor: Redactor) -> None:
    """A malformed report is dropped: it is no reason to fail the call."""
    update = {key: params[key] for key in ("progress", "total") if _is_amount(params.get(key))}
    if "progress" in update:
        if isinstance(message := params.get("message"), str):
            update["message"] = redactor.message(message)
        progress(update)


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e300
