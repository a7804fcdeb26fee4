"""The registry: a small store of JSON values that outlives the gateway."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cordis_harness.core.files import replace_file
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError, Finding, read_file

log = logging.getLogger("cordis.registry")

FORMAT = 1
Entries = dict[str, Any]
Listener = Callable[[Entries], None]
Change = Callable[[Any], Any]


class UnconfirmedError(OSError):
    """A write was sent and not answered, so it may have been stored."""


class Store(ABC):
    def __init__(self) -> None:
        self._entries: Entries = {}
        self._listeners: list[tuple[str, Listener]] = []
        self._lock = asyncio.Lock()

    def subscribe(self, prefix: str, listener: Listener) -> None:
        """Calls `listener` with the entries under the prefix, less it: now and on each change."""
        self._listeners.append((prefix, listener))
        _notify(listener, _under(prefix, self._entries))

    @abstractmethod
    async def start(self) -> None:
        """Loads the entries. It returns promptly even if the store is unreachable."""

    @abstractmethod
    async def update(self, key: str, change: Change) -> None:
        """Atomically replaces the value by `change(value)`, which may be called more than once.

        None stands for no entry. Listeners have seen the change on return. Raises OSError.
        """

    @abstractmethod
    async def close(self) -> None: ...

    def _publish(self, entries: Entries) -> None:
        before, self._entries = self._entries, entries
        for prefix, listener in self._listeners:
            if differ(now := _under(prefix, entries), _under(prefix, before)):
                _notify(listener, now)

    def _with(self, key: str, value: Any) -> Entries:
        return {k: v for k, v in (self._entries | {key: value}).items() if v is not None}


class LocalStore(Store):
    """A registry in one file, or with no `path` in memory."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self._path = path

    async def start(self) -> None:
        if self._path:
            self._publish(read_entries(self._path))

    async def update(self, key: str, change: Change) -> None:
        async with self._lock:
            entries = self._with(key, change(self._entries.get(key)))
            if self._path and differ(entries, self._entries):
                await write_entries(self._path, entries)
            self._publish(entries)

    async def close(self) -> None:
        """Every change is on disk already."""


def differ(one: Any, other: Any) -> bool:
    """As JSON: to Python, 1 and true are equal."""
    return json_codec.encode_sorted(one) != json_codec.encode_sorted(other)


def read_entries(path: Path) -> Entries:
    if not path.exists():
        return {}
    try:
        stored = json_codec.decode(read_file(path))
    except json_codec.JsonError as error:
        raise ConfigError(Finding(f"the registry is damaged: {error}", path)) from None
    match stored:
        case {"format": version, "entries": dict(entries)} if version == FORMAT:
            return entries
    raise ConfigError(Finding(f"not a registry of format {FORMAT}", path))


async def write_entries(path: Path, entries: Entries) -> None:
    data = json_codec.encode({"format": FORMAT, "entries": entries})
    await asyncio.to_thread(replace_file, path, data)


def _notify(listener: Listener, entries: Entries) -> None:
    try:
        listener(entries)
    except Exception:
        log.exception("a listener of the registry crashed")


def _under(prefix: str, entries: Entries) -> Entries:
    return {k.removeprefix(prefix): v for k, v in entries.items() if k.startswith(prefix)}
