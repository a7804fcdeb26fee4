"""Withholds the tools that `cordis.lock` does not accept, and follows that file."""

import asyncio
import copy
import dataclasses
import functools
import itertools
import logging
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.plugin import Plugin
from cordis_harness.core.target import Target
from cordis_harness.lock.definitions import Change, Definitions, changes, definitions_of
from cordis_harness.lock.difference import Preview, preview
from cordis_harness.lock.file import Lock, read_lock
from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError
from cordis_runtime.worker import Worker

log = logging.getLogger("cordis.lock")

_POLL_S = 0.5
_MAX_NAMED = 20
_MAX_PREVIEWS = 100  # of one contract
_comparer = Worker("cordis-lock")


class LockGuard:
    def __init__(self, path: Path, catalog: Catalog) -> None:
        self._path, self._catalog = path, catalog
        self._stamp: object = None
        self._screen: _Screen | None = None

    @property
    def is_in_force(self) -> bool:
        return self._screen is not None

    def withheld_count(self, plugin: Plugin) -> int:
        """Its instructions count as one."""
        return len(self._screen.refused(plugin)) if self._screen else 0

    async def previews(self, plugin: Plugin) -> list[Preview]:
        """How what is withheld differs from the lock."""
        return await self._screen.previews(plugin) if self._screen else []

    def prepare(self) -> Callable[[], None]:
        """For a start or a reload, which alone can lift a lock. Raises ConfigError."""
        stamp = self._stamp_now()
        if stamp and stamp == self._stamp and self._screen:
            return lambda: None
        return functools.partial(self._enforce, self._read(), stamp)

    async def follow(self) -> None:
        """A file that is damaged or gone leaves the last one in force."""
        seen = self._stamp
        while True:
            await asyncio.sleep(_POLL_S)
            earlier, seen = seen, self._stamp_now()
            if seen in (earlier, self._stamp):
                continue
            try:
                screen = await asyncio.to_thread(self._read)
            except ConfigError as error:
                log.error("the changed lock file is not used: %s", error)
                continue
            if screen is None:
                log.warning("%s is gone; it stays in force until the next reload", self._path)
                continue
            for name, plugin in list(self._catalog.plugins.items()):
                for contract in plugin.pool.contracts:
                    await screen.look_ahead(name, contract)
            if seen == self._stamp_now():
                self._enforce(screen, seen)

    def _read(self) -> "_Screen | None":
        lock = read_lock(self._path, packed=True)
        return None if lock is None else _Screen(lock)

    def _enforce(self, screen: "_Screen | None", stamp: object) -> None:
        self._stamp = stamp
        if screen:
            log.info("only the tools that %s accepts are served", self._path)
        self._screen = screen
        self._catalog.set_screen(screen)

    def _stamp_now(self) -> object:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _Screen:
    """Gives those of a plugin's targets that one lock accepts. Each contract is compared once."""

    def __init__(self, lock: Lock) -> None:
        self._lock = lock
        self._refused = weakref.WeakKeyDictionary[Contract, dict[str, set[str | None]]]()
        self._previews = weakref.WeakKeyDictionary[Contract, dict[str, list[Preview]]]()

    def __call__(self, plugin: Plugin, targets: list[Target]) -> list[Target]:
        refused = self.refused(plugin)
        served = [
            target
            for target in targets
            if target.kind != "method" or target.method.name not in refused
        ]
        return list(map(_without_instructions, served)) if None in refused else served

    async def look_ahead(self, plugin: str, contract: Contract) -> None:
        await _comparer.run(self._refused_of, plugin, contract)

    def refused(self, plugin: Plugin) -> set[str | None]:
        """While replicas differ, a call may reach any of them."""
        return {t for one in plugin.pool.contracts for t in self._refused_of(plugin.name, one)}

    async def previews(self, plugin: Plugin) -> list[Preview]:
        found: list[Preview] = []
        for contract in list(plugin.pool.contracts):
            known = self._previews.setdefault(contract, {})
            if plugin.name not in known and self._refused_of(plugin.name, contract):
                known[plugin.name] = await _comparer.run(self._preview, plugin.name, contract)
            found += known.get(plugin.name, [])
        return list(dict.fromkeys(found))

    def _preview(self, plugin: str, contract: Contract) -> list[Preview]:
        accepted, offered = self._sides(plugin, contract)
        first = itertools.islice(_unaccepted(accepted, offered), _MAX_PREVIEWS)
        return [preview(change, accepted, offered) for change in first]

    def _sides(self, plugin: str, contract: Contract) -> tuple[Definitions, Definitions]:
        return self._lock.get(plugin, Definitions()), definitions_of(contract, packed=True)

    def _refused_of(self, plugin: str, contract: Contract) -> set[str | None]:
        known = self._refused.setdefault(contract, {})
        if plugin not in known:
            known[plugin] = {change.tool for change in _unaccepted(*self._sides(plugin, contract))}
            if names := sorted(name or "(its instructions)" for name in known[plugin]):
                more = f" and {len(names) - _MAX_NAMED} more" if names[_MAX_NAMED:] else ""
                message = "withheld until `cordis lock` accepts them: %s%s"
                log.warning(
                    message,
                    ", ".join(names[:_MAX_NAMED]),
                    more,
                    extra={"fields": {"plugin": plugin}},
                )
        return known[plugin]


def _unaccepted(accepted: Definitions, offered: Definitions) -> Iterator[Change]:
    return (change for change in changes(accepted, offered) if change.kind != "removed")


def _without_instructions(target: Target) -> Target:
    method = copy.copy(target.method)
    method.instructions = ""
    intake = target.intake  # whose contracts must be the replicas' own
    intake = dataclasses.replace(intake, contracts=intake.contracts or (target.method,))
    return dataclasses.replace(target, method=method, intake=intake)
