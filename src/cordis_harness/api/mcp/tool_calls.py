"""`tools/call`."""

from dataclasses import dataclass
from typing import Any

from cordis_harness.api import answers
from cordis_harness.api.envelope import new_call, parse_json
from cordis_harness.api.mcp import messages
from cordis_harness.api.mcp.messages import Message
from cordis_harness.core.call import Call, Progress
from cordis_harness.core.events import Events, Refused
from cordis_harness.core.failure import Failure, wrong_type
from cordis_harness.core.principal import Caller
from cordis_harness.policies import intake
from cordis_harness.toolset import mcp_format
from cordis_harness.toolset.toolset import Toolset
from cordis_protocol import large_json, mcp, rpc

_CONTEXT = "cordis/context"
_BOUNDS = {f"cordis/{name}": name for name in rpc.META_PARAMS}


@dataclass
class ToolCalls:
    toolset: Toolset
    events: Events

    async def answer(
        self, message: Message, headers: Any, caller: Caller, progress: Progress | None = None
    ) -> bytes:
        """Raises Failure for a fault of protocol. Any other is a result, which the model reads."""
        name = message.params.get("name")
        if type(name) is not str:
            raise messages.bad_params("`name` must be the name of a tool")
        call = _new_call(message, headers, caller)
        call.progress = progress
        try:
            tool = await self.toolset.find(name, caller)
        except Failure as failure:
            if failure.kind == "not_found":
                failure.code, failure.status = rpc.INVALID_PARAMS, 200
                raise
            self.events.emit(Refused(caller, failure, call.trace_id))
            return _failed(message, call, failure)
        if message.modern and tool.mirrored:
            messages.check_mirrored(tool.mirrored, call.params, headers)
        try:
            reply = await tool.target.service(call)
        except Failure as failure:
            return _failed(message, call, failure)
        result = mcp_format.success(tool, reply, message.modern)
        if reply.size >= large_json.LARGE:
            await large_json.let_others_run()  # it was encoded as text, and is about to be again
        result["_meta"] = {"cordis/meta": answers.reply_body(call, reply)["meta"]}
        return message.result(result)


def _failed(message: Message, call: Call, failure: Failure) -> bytes:
    body = answers.failure_body(call, failure)
    meta = {"cordis/meta": body["meta"], "cordis/error": body["error"]}
    return message.result(mcp_format.error(failure) | {"_meta": meta})


def _new_call(message: Message, headers: Any, caller: Caller) -> Call:
    meta = message.meta
    traceparent = meta.get(mcp.META_TRACEPARENT)
    if type(traceparent) is not str:
        traceparent = headers.get("traceparent")
    call = new_call(traceparent, caller, "mcp", message.params.get("arguments"), meta.get(_CONTEXT))
    if fixed := headers.get(mcp.CONTEXT_HEADER):
        call.context = call.context | _header_context(fixed)
    if not meta.keys().isdisjoint(_BOUNDS):
        intake.apply_bounds(call, {name: meta.get(key) for key, name in _BOUNDS.items()})
    return call


def _header_context(value: str) -> dict[str, Any]:
    try:
        context = parse_json(mcp.decode_header(value).encode())
    except (Failure, ValueError):
        context = None
    if not isinstance(context, dict):
        raise wrong_type(mcp.CONTEXT_HEADER, "a JSON object")
    return context
