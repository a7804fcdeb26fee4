"""The registry: a small store of JSON values that outlives the gateway."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from cordis_harness.config.harness import ConfigFile
from cordis_harness.core.files import replace_file
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError, Finding, read_file

FORMAT = 1
Listener = Callable[[dict[str, Any]], None]


class Store(Protocol):
    async def open(self, listener: Listener) -> None:
        """`listener` gets all entries now, or as soon as they can be had, and after each change."""

    async def put(self, key: str, value: Any) -> None:
        """None deletes. The listener has seen the change on return. Raises OSError."""

    async def close(self) -> None: ...


class LocalStore:
    """In one file, or with no `path` in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._entries: dict[str, Any] = {}

    async def open(self, listener: Listener) -> None:
        self._listener = listener
        if self._path and self._path.exists():
            try:
                stored = json_codec.decode(read_file(self._path))
            except json_codec.JsonError as error:
                raise ConfigError(
                    Finding(f"the registry is damaged: {error}", self._path)
                ) from None
            if not isinstance(stored, dict) or stored.get("format") != FORMAT:
                raise ConfigError(Finding(f"not a registry of format {FORMAT}", self._path))
            self._entries = stored["entries"]
        listener(self._entries)

    async def put(self, key: str, value: Any) -> None:
        entries = {k: v for k, v in (self._entries | {key: value}).items() if v is not None}
        if self._path:
            data = json_codec.encode({"format": FORMAT, "entries": entries})
            await asyncio.to_thread(replace_file, self._path, data)
        self._entries = entries
        self._listener(entries)

    async def close(self) -> None:
        """Every change is on disk already."""


def new_store(config: ConfigFile) -> Store:
    in_memory = config.settings.cordis.registry.type == "memory"
    return LocalStore(None if in_memory else config.data_dir / "registry.json")
