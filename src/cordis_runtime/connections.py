"""Closes a server's connections. Granian has no call for it, so their sockets are looked up."""

import asyncio
import contextlib
import fcntl
import os
import resource
import socket
import stat
import struct
import sys
from collections.abc import AsyncIterator, Callable, Collection

_MAX_OPEN_FILES = 50_000  # whatever the system allows: an idle connection takes memory too
_CROWDED, _RELIEVED = 0.75, 0.7  # parts of the limit on open files
_HOLES = 16  # that closed files may leave among the numbers in use
_MIN_IDLE_MS = 250
_TO_ITS_HANDLER_S = 0.05  # a request that has waited to be accepted looks idle until it gets there
_ACCEPTS_A_SECOND = 20_000
_TCP_INFO = struct.Struct("44xI4xI")  # milliseconds since data was last sent, and received
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Connections:
    """Those accepted on `port`. Each is named by its peer, as in a request's `scope.client`."""

    def __init__(self, port: int) -> None:
        self._port = port
        # Opened now, as they are needed most when no file can be opened.
        self._blank = os.open(os.devnull, os.O_RDONLY)
        self._spare = os.dup(self._blank)

    async def reset(self, peers: Collection[str]) -> None:
        """Drops these, and all that waits to be sent on them."""
        async for peer, connection in self._each():
            if peer in peers:
                with contextlib.suppress(OSError):
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                    connection.shutdown(socket.SHUT_RDWR)

    async def keep_files_free(self, busy: Callable[[], Collection[str]]) -> None:
        """Runs for ever. When files run short, the connections that are idle longest give way."""
        while True:
            limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _MAX_OPEN_FILES)
            in_use = self._files_in_use() or limit
            room = limit * _CROWDED - in_use
            if room <= 0:
                await self._close_idle(int(in_use - limit * _RELIEVED), busy)
            await asyncio.sleep(min(max(room / _ACCEPTS_A_SECOND, 0.05), 1))

    def _files_in_use(self) -> int | None:
        """Told by the lowest free numbers, as listing them all is slow. None if few are free."""
        number = -1
        try:
            for _ in range(_HOLES + 1):
                os.close(number := fcntl.fcntl(self._blank, fcntl.F_DUPFD_CLOEXEC, number + 1))
        except OSError:
            return None
        return number - _HOLES

    async def _close_idle(self, count: int, busy: Callable[[], Collection[str]]) -> None:
        spared = busy()
        idle = {peer: _idle_ms(c) async for peer, c in self._each() if peer not in spared}
        longest = sorted(idle, key=idle.__getitem__, reverse=True)[:count]
        if not (chosen := {peer for peer in longest if idle[peer] >= _MIN_IDLE_MS}):
            return
        await asyncio.sleep(_TO_ITS_HANDLER_S)
        chosen.difference_update(busy())
        async for peer, connection in self._each():
            if peer in chosen and _idle_ms(connection) >= _MIN_IDLE_MS:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    async def _each(self) -> AsyncIterator[tuple[str, socket.socket]]:
        """Each socket is good until the next one is asked for, and nothing may be awaited between.

        It is a duplicate, as the server's threads may close the original and reuse its number.
        """
        try:
            numbers: Collection[int] = list(map(int, os.listdir("/dev/fd")))
        except OSError:  # every one is in use
            numbers = range(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        for place, number in enumerate(numbers):
            if place % 256 == 255:
                await asyncio.sleep(0)
            connection = None
            try:
                # Closing the duplicate of any other file would drop this process's locks on it.
                if not stat.S_ISSOCK(os.fstat(number).st_mode):
                    continue
                os.dup2(number, self._spare, inheritable=False)
                connection = socket.socket(fileno=self._spare)
                is_tcp = (
                    connection.family != socket.AF_UNIX and connection.type == socket.SOCK_STREAM
                )
                if is_tcp and connection.getsockname()[1] == self._port:
                    host, port = connection.getpeername()[:2]
                    yield f"[{host}]:{port}" if ":" in host else f"{host}:{port}", connection
            except OSError:  # closed by now, or no connection
                pass
            finally:
                if connection:
                    connection.detach()
                os.dup2(self._blank, self._spare, inheritable=False)


def _idle_ms(connection: socket.socket) -> int:
    if sys.platform != "linux":
        return _MIN_IDLE_MS
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    return int(min(_TCP_INFO.unpack(info)))
