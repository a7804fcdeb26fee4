"""One request from a client, with all that is needed to make calls for it."""

from typing import Any

import msgspec

from cordis_harness.api.envelope import new_call, parse_json
from cordis_harness.api.mcp.messages import Message
from cordis_harness.api.mcp.sessions import Session
from cordis_harness.api.mcp.streams import CallStream
from cordis_harness.core.call import Call, Name, Progress
from cordis_harness.core.failure import Failure, wrong_type
from cordis_harness.core.principal import Caller, Principal
from cordis_harness.policies import intake
from cordis_harness.toolset.selection import Selection, of_query
from cordis_protocol import mcp, mcp_features, rpc
from cordis_runtime.http import Request

_CONTEXT = "cordis/context"
_BOUNDS = {f"cordis/{name}": name for name in rpc.META_PARAMS}


class Exchange(msgspec.Struct):
    message: Message
    request: Request
    caller: Caller
    session: Session | None = None
    stream: CallStream | None = None  # if the answer may be events
    progress: Progress | None = None
    last_call: Call | None = None

    @property
    def principal(self) -> Principal:
        return principal_of(self.request, self.caller, self.message.meta)

    @property
    def selection(self) -> Selection:
        return of_query(self.request.scope.query_string)

    def new_call(self, name: Name, params: Any) -> Call:
        meta = self.message.meta
        context = _context_of(self.request, meta)
        call = self.last_call = new_call(
            self.request, self.caller, "mcp", name, params, context, meta
        )
        call.progress = self.progress
        if not meta.keys().isdisjoint(_BOUNDS):
            intake.apply_bounds(call, {bound: meta.get(key) for key, bound in _BOUNDS.items()})
        return call


def feature(plugin: str, request: str) -> Name:
    return Name("feature", plugin, mcp_features.PREFIX + request)


def principal_of(request: Request, caller: Caller, meta: dict[str, Any]) -> Principal:
    context = _context_of(request, meta)
    if not isinstance(context, dict | None):
        raise wrong_type("context", "an object")
    return caller.principal(caller.verified(context or {}))


def _context_of(request: Request, meta: dict[str, Any]) -> Any:
    context = meta.get(_CONTEXT)
    if (fixed := request.headers.get(mcp.CONTEXT_HEADER)) and isinstance(context, dict | None):
        return (context or {}) | _header_context(fixed)
    return context


def _header_context(value: str) -> dict[str, Any]:
    try:
        context = parse_json(mcp.decode_header(value).encode())
    except (Failure, ValueError):
        context = None
    if not isinstance(context, dict):
        raise wrong_type(mcp.CONTEXT_HEADER, "a JSON object")
    return context
