"""What an MCP server sends unasked: notices, progress, and requests of its own."""

import asyncio
import contextlib

from cordis_harness.backends.loose import items_of, members
from cordis_harness.backends.mcp import elicitation
from cordis_harness.backends.mcp.link import Link
from cordis_harness.backends.mcp.messages import Message, Session
from cordis_harness.core.call import Call, Progress
from cordis_harness.core.failure import Failure
from cordis_protocol import mcp, mcp_features, rpc
from cordis_protocol.names import shorten

_RELAYED_NOTICES = (
    mcp_features.RESOURCES_CHANGED,
    mcp_features.PROMPTS_CHANGED,
    mcp_features.UPDATED,
    mcp.ELICITED,
)


async def react(
    link: Link,
    session: Session,
    message: Message,
    progress: Progress | None,
    call: Call | None = None,
) -> None:
    """To a notification or a request from the server. `call`: the one whose stream it is on."""
    method = message["method"]
    if "id" in message:
        if method == mcp.ELICIT and (answer := _pass_on(link, message, call)):
            link.spawn(_reply_later(link, session, message, answer))
        else:
            await _reply(link, session, message, {} if method == "ping" else None)
    elif method in _RELAYED_NOTICES:
        link.on_notice(method, members(message, "params"))
    elif method == mcp.ACKNOWLEDGED:
        honoured = members(message, "params", "notifications")
        for uri in items_of(honoured.get("resourceSubscriptions")):
            link.subscriptions.acknowledge(str(uri))
    elif method == "notifications/cancelled":
        link.calls.cancel_question(members(message, "params").get("requestId"))
    elif method == mcp.LIST_CHANGED:
        link.on_change()
    elif method == "notifications/progress" and progress:
        told = members(message, "params")
        report = {k: told[k] for k in ("progress", "total") if type(told.get(k)) in (int, float)}
        if isinstance(told.get("message"), str):
            report["message"] = link.credentials.redactor.message(told["message"])
        if "progress" in report:
            progress(report)


def _pass_on(
    link: Link, request: Message, call: Call | None
) -> asyncio.Future[Message | None] | None:
    """The user's answer to come, if there is a user to ask."""
    question = members(request, "params")
    calls = [call] if call else link.calls.origins()
    if answer := elicitation.ask_through(calls, question):
        link.calls.await_answer(answer, request["id"], calls)
        return answer
    link.calls.unasked.update(id(one) for one in calls[:1] if id(one) in link.calls)
    return None


async def _reply_later(
    link: Link, session: Session, request: Message, answer: asyncio.Future[Message | None]
) -> None:
    result = await answer or {"action": "cancel"}
    if link.session is session:  # another process may use the same id for something else
        await _reply(link, session, request, result)


async def _reply(link: Link, session: Session, request: Message, result: Message | None) -> None:
    """With no result, it is refused as by a client that lacks the capability."""
    said = f"This client does not support {shorten(str(request['method']))}"
    refusal = {"error": {"code": rpc.METHOD_NOT_FOUND, "message": said}}
    outcome = refusal if result is None else {"result": result}
    with contextlib.suppress(Failure):  # it says nothing about the call in progress
        await link.tell(session, {"jsonrpc": "2.0", "id": request["id"], **outcome})
