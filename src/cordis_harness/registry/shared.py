"""A registry on a server that several gateways share, with a copy on disk for its outages."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

from cordis_harness.registry.store import (
    FORMAT,
    Change,
    Entries,
    Store,
    UnconfirmedError,
    differ,
    read_entries,
    write_entries,
)
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError
from cordis_runtime.cluster.client import ServerError
from cordis_runtime.cluster.contact import Contact
from cordis_runtime.tasks import spawn

log = logging.getLogger("cordis.registry")

_START_WAITS_S = 0.5
_MAX_CONFLICTS = 100
_FORMAT_KEY = "format"  # a server without it is new, or has lost its data
_FORMAT_VALUE = json_codec.encode(FORMAT)


class Server(Protocol):
    """A key-value server. Every method raises OSError, and None stands for no entry."""

    async def get(self, key: str) -> bytes | None: ...

    async def get_all(self) -> dict[str, bytes]: ...

    async def swap(self, key: str, old: bytes | None, new: bytes | None) -> bool:
        """Compare-and-swap: writes only if the value is still `old`."""

    async def watch(self, read: Callable[[], Awaitable[None]]) -> None:
        """Awaits `read` at once, and after any change, until an error."""

    async def close(self) -> None: ...


class SharedStore(Store):
    def __init__(self, server: Server, copy: Path) -> None:
        super().__init__()
        self._server = server
        self._copy = copy
        self._contact = Contact("the registry", "its last known entries stay in force")
        self._unreadable: set[str] = set()

    async def start(self) -> None:
        try:
            self._publish(read_entries(self._copy))
        except ConfigError as error:
            log.warning("the registry's copy is not used: %s", error)
        self._following = spawn(self._contact.keep(lambda: self._server.watch(self._read)))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._contact.tried.wait(), _START_WAITS_S)

    async def update(self, key: str, change: Change) -> None:
        async with self._lock:
            await self._require_format(await self._server.get(_FORMAT_KEY))
            for _ in range(_MAX_CONFLICTS):
                old = await self._server.get(key)
                value = change(self._decode(key, old))
                new = None if value is None else json_codec.encode_sorted(value)
                if new == old or await self._swap(key, old, new):
                    await self._take(self._with(key, value))
                    return
        raise OSError("other gateways keep changing the same entry")

    async def close(self) -> None:
        while self._following.cancel():  # the Redis client sometimes swallows a cancellation
            await asyncio.wait([self._following], timeout=0.1)
        await self._server.close()

    async def _swap(self, key: str, old: bytes | None, new: bytes | None) -> bool:
        try:
            return await self._server.swap(key, old, new)
        except ServerError as error:
            if error.is_refusal:
                raise
            raise UnconfirmedError(str(error)) from None

    async def _read(self) -> None:
        async with self._lock:
            stored = await self._server.get_all()
            if _FORMAT_KEY in stored or self._entries:
                await self._require_format(stored.get(_FORMAT_KEY))
                if _FORMAT_KEY not in stored:
                    stored = await self._server.get_all()
            values = {k: self._decode(k, data) for k, data in stored.items() if k != _FORMAT_KEY}
            await self._take({key: value for key, value in values.items() if value is not None})
        self._contact.made()

    async def _require_format(self, found: bytes | None) -> None:
        """Checks the server's format. One that came back empty is refilled from this gateway."""
        if found is None:
            if self._entries:
                log.warning("the registry has lost its entries; they are being written again")
            for key, value in self._entries.items():
                await self._server.swap(key, None, json_codec.encode_sorted(value))
            await self._server.swap(_FORMAT_KEY, None, _FORMAT_VALUE)
        elif found != _FORMAT_VALUE:
            raise OSError(f"it is not of format {FORMAT}")

    async def _take(self, entries: Entries) -> None:
        if differ(entries, self._entries):
            self._publish(entries)
            try:
                await write_entries(self._copy, entries)
            except OSError as error:
                log.warning("the registry's copy cannot be written: %s", error.strerror)

    def _decode(self, key: str, data: bytes | None) -> Any:
        try:
            return None if data is None else json_codec.decode(data)
        except json_codec.JsonError as error:
            if key not in self._unreadable:
                self._unreadable.add(key)
                log.error("the registry entry %s is not used: %s", key, error)
            return None
