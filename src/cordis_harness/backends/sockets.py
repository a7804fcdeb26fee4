"""TCP connections for the HTTP clients that run on the event loop."""

import asyncio
import socket
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

import aiohappyeyeballs

P = TypeVar("P", bound=asyncio.Protocol)

_NEXT_ADDRESS_S = 0.3
_PROBE_S = 15  # of silence, before and between TCP's probes for a peer that has vanished


def address_of(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or 80


async def connect(address: tuple[str, int], protocol_for: Callable[[socket.socket], P]) -> P:
    """Opens a connection, and gives its protocol. Raises ConnectionError, from the system's own."""
    loop = asyncio.get_running_loop()
    try:
        found = await loop.getaddrinfo(*address, type=socket.SOCK_STREAM)
        opened = await aiohappyeyeballs.start_connection(
            found, happy_eyeballs_delay=_NEXT_ADDRESS_S
        )
        _probe_when_silent(opened)
        _, protocol = await loop.create_connection(lambda: protocol_for(opened), sock=opened)
    except (OSError, UnicodeError) as error:
        raise ConnectionError from error
    return protocol


def _probe_when_silent(opened: socket.socket) -> None:
    """Or a stream whose server's machine has gone would be awaited for ever."""
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    idle = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE  # type: ignore[attr-defined]
    for option, value in (
        (idle, _PROBE_S),
        (socket.TCP_KEEPINTVL, _PROBE_S),
        (socket.TCP_KEEPCNT, 3),
    ):
        opened.setsockopt(socket.IPPROTO_TCP, option, value)
