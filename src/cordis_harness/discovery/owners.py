"""Which service owns each discovered name, and where it last ran, as kept in the registry."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec

from cordis_harness.config.plugin import PLUGIN_NAME
from cordis_harness.discovery.listing import Instance, addresses
from cordis_harness.registry.store import Entries, Store

log = logging.getLogger("cordis.discovery")

_PREFIX = "discovered/"
_RETRY_S = 1


class Claim(msgspec.Struct, frozen=True):
    service: str
    addresses: tuple[str, ...] = ()


class NameOwners:
    """The owners of names. Reads and writes never wait; `keep_writing` syncs the registry."""

    def __init__(self, store: Store, on_change: Callable[[], None]) -> None:
        self._store = store
        self._on_change = on_change
        self._stored: dict[str, Claim] = {}
        self._own: dict[str, Claim] = {}
        self._unwritten: dict[str, bool] = {}  # by name: whether it overrules another's claim
        self._due = asyncio.Event()
        store.subscribe(_PREFIX, self._load)

    def owner(self, name: str) -> str | None:
        claim = self._stored.get(name) or self._own.get(name)
        return claim.service if claim else None

    def instances(self) -> Iterator[tuple[Instance, str]]:
        """The last known instances, each with its plugin's name."""
        for name, claim in self._stored.items():
            parts = (address.rpartition(":") for address in claim.addresses)
            pairs = [(host.strip("[]"), int(port)) for host, _, port in parts if port.isdecimal()]
            for address in addresses(pairs):
                yield Instance(claim.service, address), name

    def record(self, name: str, claim: Claim, *, overrule: bool) -> None:
        # Only a change in our own view is written, or gateways that differ would take turns.
        if claim != self._own.get(name):
            self._own[name] = claim
            self._unwritten[name] = overrule
            self._due.set()

    def withdraw(self, name: str) -> None:
        """Clears a plugin's addresses. Its service still owns the name."""
        if service := self.owner(name):
            self.record(name, Claim(service), overrule=False)

    async def keep_writing(self) -> None:
        while self._unwritten or await self._due.wait():
            self._due.clear()
            try:
                for name, overrule in list(self._unwritten.items()):
                    claim = self._own[name]
                    await self._store.update(_PREFIX + name, partial(_claimed, claim, overrule))
                    if self._own[name] == claim:
                        self._unwritten.pop(name, None)
            except OSError as error:
                log.debug("a discovered plugin is not in the registry yet: %s", error)
                await asyncio.sleep(_RETRY_S)

    def _load(self, entries: Entries) -> None:
        claims = {name: _read(value) for name, value in entries.items()}
        self._stored = {
            n: claim for n, claim in claims.items() if claim and PLUGIN_NAME.fullmatch(n)
        }
        self._on_change()


def _claimed(claim: Claim, overrule: bool, stored: Any) -> Any:
    first = _read(stored)
    if first and first.service != claim.service and not overrule:
        return stored
    return {"service": claim.service, "addresses": list(claim.addresses)}


def _read(stored: Any) -> Claim | None:
    try:
        return msgspec.convert(stored, Claim)
    except msgspec.ValidationError:
        return None
