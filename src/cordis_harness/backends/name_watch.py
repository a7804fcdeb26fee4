"""Notices that a host name has come to mean other addresses, as no open connection does."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import Callable

from cordis_runtime import tasks

_EVERY_S = 2


class NameWatch:
    """Its user calls `look_up` when `is_due`, so a host that gets no requests costs no lookups."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._addresses: set[object] = set()
        self.is_due = host != "localhost"
        with contextlib.suppress(ValueError):
            self.is_due = not ipaddress.ip_address(host)

    def look_up(self, on_move: Callable[[], None]) -> None:
        """In the background. While the name does not resolve, connections are left as they are."""
        self.is_due = False
        tasks.spawn(self._look_up(on_move))

    async def _look_up(self, on_move: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError, UnicodeError):
            found = await loop.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)
            before, self._addresses = self._addresses, {entry[4][0] for entry in found}
            if before - self._addresses:
                on_move()
        loop.call_later(_EVERY_S, setattr, self, "is_due", True)
