"""A caller's request to an MCP server, which may take several rounds or end in questions."""

import asyncio
from collections.abc import Mapping

from cordis_harness.backends.loose import items_of, members
from cordis_harness.backends.mcp import elicitation
from cordis_harness.backends.mcp.link import Link
from cordis_harness.backends.mcp.messages import Answer, Message
from cordis_harness.core import content
from cordis_harness.core.call import Call
from cordis_harness.core.dialogue import Dialogue
from cordis_harness.core.failure import Delivery, Failure, violation

_FIRST_ROUND_PAUSE_S, _MAX_ROUND_PAUSE_S = 0.05, 1


async def complete(
    link: Link, method: str, params: Message, headers: Mapping[str, str] | None, call: Call
) -> Answer:
    """As `Link.request`, for one that may lead to questions. The caller bounds it."""
    key, dialogue = id(call), call.dialogue
    link.calls[key] = call
    try:
        if dialogue:
            if (session := link.session or await link.connect()).is_modern:
                params = _with_answers(params, dialogue)
            else:
                link.start_listening(session)  # some servers ask on that stream
        result, size = await link.request(method, params, headers, call)
        if result.get("resultType", "complete") != "complete":
            result, size = await _finish(link, method, params, headers, call, result)
    except Failure as failure:
        if key in link.calls.unasked and failure.kind == "plugin_error":
            raise elicitation.cannot_ask(failure.message, delivery=failure.delivery) from None
        raise elicitation.from_error(failure, call.dialogue) from None
    except asyncio.CancelledError:
        link.calls.note_cancelled(call)
        raise
    else:
        if key in link.calls.unasked and result.get("isError"):
            blocks = [b for b in map(members, items_of(result.get("content"))) if "type" in b]
            raise elicitation.cannot_ask(content.text_in(blocks))
        return result, size
    finally:
        link.calls.end(key)


def _with_answers(params: Message, dialogue: Dialogue) -> Message:
    round_ = {"inputResponses": dialogue.responses, "requestState": dialogue.state}
    return params | {name: value for name, value in round_.items() if value is not None}


async def _finish(
    link: Link,
    method: str,
    params: Message,
    headers: Mapping[str, str] | None,
    call: Call,
    result: Message,
) -> Answer:
    """Goes through the rounds in which a server wants nothing but its state back."""
    size, pause_s = 0, _FIRST_ROUND_PAUSE_S
    params = {name: value for name, value in params.items() if name != "inputResponses"}
    while (kind := result.get("resultType") or "complete") != "complete":
        state = result.get("requestState")
        if kind != "input_required":
            raise violation(f"its answer has the unknown `resultType` {kind!r}")
        if result.get("inputRequests") or type(state) is not str:
            raise elicitation.from_input_requests(result, call.dialogue)
        await asyncio.sleep(pause_s)
        pause_s = min(pause_s * 2, _MAX_ROUND_PAUSE_S)
        try:
            again = {**params, "requestState": state}
            result, size = await link.request(method, again, headers, call)
        except Failure as failure:  # the earlier rounds have run, whatever became of this one
            raise failure.replace(delivery=Delivery.UNKNOWN) from None
    return result, size
