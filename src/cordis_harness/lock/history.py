"""Reports each change of a tool's definition, also one made while the gateway was stopped."""

import asyncio
import logging
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.events import CatalogChanged, Events, ToolChanged
from cordis_harness.core.files import replace_file
from cordis_harness.lock.definitions import (
    Change,
    Definitions,
    changes,
    definitions_of,
    read_packed,
)
from cordis_harness.lock.difference import Preview, preview
from cordis_protocol import json_codec, large_json
from cordis_protocol.contract import Contract

log = logging.getLogger("cordis.lock")

_FORMAT = 1
_FOLDER = "tools"
_REPORTS_AT_ONCE = 50
MAX_KEPT = 50  # changes, of each plugin


class Entry(msgspec.Struct, frozen=True):
    time: datetime  # when the gateway saw it
    change: Preview


class ChangeLog(msgspec.Struct, frozen=True):
    """One plugin's changes."""

    count: int = 0
    latest: tuple[Entry, ...] = ()  # the newest first

    def adding(self, found: list[Change], before: Definitions, after: Definitions) -> "ChangeLog":
        now = datetime.now(UTC)
        entries = [Entry(now, preview(change, before, after)) for change in found[:MAX_KEPT]]
        return ChangeLog(self.count + len(found), (*entries, *self.latest)[:MAX_KEPT])


class _Seen(msgspec.Struct):
    """A file under `data_dir/tools`: what one plugin last said."""

    format: int
    plugin: str
    digest: str  # of the contract; while it stays, the definitions need not be read
    definitions: msgspec.Raw
    changes: ChangeLog = ChangeLog()


class ToolHistory:
    """A plugin's first contract is no change. The work is done in a thread, off the call path."""

    def __init__(self, data_dir: Path, catalog: Catalog, events: Events) -> None:
        self._folder, self._catalog, self._events = data_dir / _FOLDER, catalog, events
        self.logs: dict[str, ChangeLog] = {}  # by plugin
        self._digests: dict[str, str | None] = {}
        self._unstored: dict[str, _Seen] = {}  # while the disk refuses them
        self._waiting = asyncio.Queue[tuple[str, Contract | None]]()
        events.subscribe(CatalogChanged, self._look)

    async def run(self) -> None:
        while True:
            name, contract = await self._waiting.get()
            if contract is None:
                if last := await asyncio.to_thread(self._last, name):
                    self.logs[name] = last.changes
                continue
            seen, found = await asyncio.to_thread(self._compare, name, contract)
            self.logs[name] = seen.changes
            for number, change in enumerate(found or (), 1):
                self._report(name, change)
                if not number % _REPORTS_AT_ONCE:
                    await large_json.let_others_run()
            # Only now, so that a stop in between repeats a report and loses none.
            if found is not None:
                await asyncio.to_thread(self._store, seen)

    def _look(self, _: CatalogChanged) -> None:
        plugins = self._catalog.plugins
        self._digests = {name: d for name, d in self._digests.items() if name in plugins}
        self.logs = {name: kept for name, kept in self.logs.items() if name in plugins}
        for name, plugin in plugins.items():
            for contract in plugin.pool.contracts[:1]:  # the one that is listed
                if self._digests.get(name) != contract.digest:
                    self._digests[name] = contract.digest
                    self._waiting.put_nowait((name, contract))
            if name not in self._digests:  # it has not been up, and still has a history
                self._digests[name] = None
                self._waiting.put_nowait((name, None))

    def _last(self, name: str) -> _Seen | None:
        return self._unstored.get(name) or _read(self._path(name))

    def _compare(self, name: str, contract: Contract) -> tuple[_Seen, list[Change] | None]:
        """With None for the contract that was seen last."""
        last = self._last(name)
        if last and last.digest == contract.digest:
            return last, None
        now = definitions_of(contract, packed=True)
        seen = _Seen(_FORMAT, name, contract.digest, msgspec.Raw(json_codec.encode(now)))
        if last is None:
            return seen, []
        found = list(changes(before := read_packed(last.definitions), now))
        seen.changes = last.changes.adding(found, before, now)
        return seen, found

    def _report(self, name: str, change: Change) -> None:
        plugin = self._catalog.plugins.get(name)
        is_withheld = bool(plugin and change.tool in plugin.withheld)
        fields = {
            "plugin": name,
            "method": change.tool,
            "changed": change.fields,
            "withheld": is_withheld,
        }
        what = f"a tool was {change.kind}" if change.tool else "a plugin's instructions changed"
        log.warning("%s", what, extra={"fields": fields})
        self._events.emit(ToolChanged(name, change.tool, change.kind, change.fields, is_withheld))

    def _store(self, seen: _Seen) -> None:
        self._unstored[seen.plugin] = seen
        try:
            replace_file(self._path(seen.plugin), msgspec.json.encode(seen))
            del self._unstored[seen.plugin]
        except OSError as error:
            log.warning(
                "tools' definitions cannot be stored in %s: %s", self._folder, error.strerror
            )

    def _path(self, plugin: str) -> Path:
        return self._folder / f"{json_codec.digest(plugin)[:32]}.json"


def _read(path: Path) -> _Seen | None:
    try:
        seen = msgspec.json.decode(path.read_bytes(), type=_Seen)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        log.warning("%s is not used, so a change of its tools may be missed: %s", path, error)
        return None
    return seen if seen.format == _FORMAT else None
