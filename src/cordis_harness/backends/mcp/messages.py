"""JSON-RPC messages to and from an MCP server, and the session that they belong to."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from cordis_harness.backends.loose import members
from cordis_harness.core.call import Progress
from cordis_harness.core.failure import Blame, Failure
from cordis_protocol import mcp

Message = dict[str, Any]
Answer = tuple[Message, int]  # with its size in bytes

CALL = "tools/call"
LIST = "tools/list"


@dataclass(eq=False)
class Session:
    """What a handshake settled. The modern era keeps no state, but its version is found once."""

    is_modern: bool
    version: str | None = None
    id: str | None = None  # given by a legacy HTTP server
    greeting: Message = field(default_factory=dict)  # the server's answer to the handshake
    probe: str | None = None  # the method that shows it to be alive, once that is known
    has_streamed: bool = False  # so a 404 for its stream is no sign that the server has none
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def announced_lists(self) -> list[str]:
        """Those whose changes it tells of."""
        declared = members(self.greeting, "capabilities")
        lists = ("tools", "prompts", "resources")
        return [name for name in lists if members(declared, name).get("listChanged") is True]

    @property
    def listing(self) -> str:
        """A harmless request that it serves."""
        declared = members(self.greeting, "capabilities")
        served = (name for name in ("tools", "prompts", "resources") if name in declared)
        return f"{next(served, 'tools')}/list"


class SessionLostError(Failure):
    """The request was turned away unread, so it may be sent again after a new handshake."""

    def __init__(self) -> None:
        super().__init__("unavailable", "The MCP server dropped its session", blame=Blame.TRANSPORT)


def is_answer(message: Message) -> bool:
    """Servers also send heartbeats and logs, some of them JSON with an `id`."""
    return "method" not in message and ("result" in message or "error" in message)


def id_of(answer: Message) -> int | None:
    """Some servers give a number back as text."""
    if type(given := answer.get("id")) is int:
        return given
    return int(given) if type(given) is str and given.isdecimal() and len(given) < 20 else None


def messages_in(sent: Any) -> list[Message]:
    """2025-03-26 allows several in a batch."""
    return list(map(members, sent if type(sent) is list else [sent]))


def identify(request: Message, request_id: int, progress: Progress | None) -> None:
    request["id"] = request_id
    if progress:
        request["params"]["_meta"][mcp.META_PROGRESS_TOKEN] = request_id
