"""The replicas of one plugin, and the contracts that they serve."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from cordis_harness.backends.accounts import Accounts
from cordis_harness.backends.base import Backend
from cordis_harness.catalog.replica import Replica, Status
from cordis_harness.config.harness import PluginSource
from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError
from cordis_protocol.token import Signer
from cordis_runtime import tasks

log = logging.getLogger("cordis.catalog")


class Supplier(Protocol):
    """Adds replicas to a pool and removes them, as local processes come and go."""

    def resize(self, count: int) -> None: ...

    async def close(self) -> None: ...


class Pool:
    """A plugin's replicas.

    `validate` raises ConfigError for a contract that may not be served. `join_s` is how long
    calls wait for the first answer of a plugin that has only just been added.
    """

    def __init__(
        self,
        source: PluginSource,
        new_backend: Callable[[str], Backend],
        validate: Callable[[Contract], None],
        join_s: float,
    ) -> None:
        self.source = source
        self.replicas: dict[str, Replica] = {}
        self.ready: list[Replica] = []
        # Perhaps just too busy to answer a check. With no other, calls still go to these.
        self.last_resort: list[Replica] = []
        # The last known contracts are kept while nothing is up, so listings stay steady.
        self.contracts: list[Contract] = []
        self.protocol: str = source.config.protocol or "jsonrpc"
        self.supplier: Supplier | None = None
        self.accounts: Accounts | None = None  # if it has `credentials`
        self.problem: str | None = None  # why there is no replica, if its supplier knows
        self.on_change: Callable[[], None] = lambda: None
        self.on_notice: Callable[[object], None] = lambda _: None
        # Does, off the event loop, slow work that a new contract will need.
        self.look_ahead: Callable[[Contract], Awaitable[None]] | None = None
        self.ready_since: float | None = None
        self.joined = asyncio.Event()
        self._signer: Signer | None = None
        self._new_backend = new_backend
        self._validate = validate
        self._retiring: set[asyncio.Future[None]] = set()
        self._join_timer = asyncio.get_running_loop().call_later(join_s, self._give_up_waiting)
        self.rejection: str | None = None  # why a contract that no replica holds is not served
        self._keep_valid([source.contract] if source.contract else [])

    def add(self, url: str) -> Replica:
        checks = self.source.config.health_check
        replica = Replica(url, self._new_backend(url), checks, self._admit, self._replica_changed)
        replica.backend.on_notice = lambda notice: self.on_notice(notice)
        replica.signer = self._signer
        self.replicas[url] = replica
        return replica

    def keep_signer(self, signer: Signer) -> None:
        """For a pool that is retired: runs may go on calling it, and it learns no newer keys."""
        self._signer = signer
        for replica in self.replicas.values():
            replica.signer = signer

    def remove(self, url: str) -> Awaitable[None]:
        """It gets no new calls. The result is done when those in flight have ended."""
        retiring = tasks.spawn(_drain(self.replicas.pop(url)))
        self._retiring.add(retiring)
        retiring.add_done_callback(self._retiring.discard)
        self._update()
        return asyncio.shield(retiring)

    def set_urls(self, urls: Iterable[str]) -> None:
        wanted = dict.fromkeys(urls)
        for url in [url for url in wanted if url not in self.replicas]:
            self.add(url)
        for url in self.replicas.keys() - wanted.keys():
            self.remove(url)

    def status(self) -> tuple[Status, str | None]:
        if self.ready:
            return Status.READY, None
        replicas = self.replicas.values()
        rejections = (r.reason for r in replicas if r.status is Status.REJECTED)
        if reason := self.rejection or next(rejections, None):
            return Status.REJECTED, reason
        reasons = (replica.reason for replica in replicas)
        return Status.UNHEALTHY, self.problem or next(reasons, "no replica is running")

    def stop_joining(self) -> None:
        if not self.joined.is_set():
            self._join_timer.cancel()
            self.joined.set()
            self.on_change()

    def recheck(self) -> None:
        """Asks every replica for its contract again, and validates the ones that are known."""
        self._keep_valid([self.source.contract] if self.source.contract else self.contracts)
        for replica in self.replicas.values():
            replica.describe_soon()
            try:
                if replica.contract:
                    self._validate(replica.contract)
            except ConfigError as error:
                replica.status, replica.reason, replica.contract = Status.REJECTED, str(error), None
        self._update()

    async def close(self) -> None:
        self.on_change = lambda: None
        self.stop_joining()
        if self.supplier:
            await self.supplier.close()
        self.set_urls([])
        await asyncio.gather(*self._retiring)

    def _give_up_waiting(self) -> None:
        if self.supplier and self.replicas and not any(r.contract for r in self.replicas.values()):
            self.problem = "its process is not listening yet on the port in CORDIS_PORT"
            log.warning("%s", self.problem, extra={"fields": {"plugin": self.source.config.name}})
        self.stop_joining()

    def _keep_valid(self, contracts: list[Contract]) -> None:
        self.contracts, self.rejection = [], None
        for contract in contracts:
            try:
                self._validate(contract)
                self.contracts.append(contract)
            except ConfigError as error:
                self.rejection = str(error)

    async def _admit(self, contract: Contract) -> Contract:
        if self.look_ahead and contract not in self.contracts:
            await self.look_ahead(contract)
        self._validate(contract)
        known = [*self.contracts, *(r.contract for r in self.replicas.values() if r.contract)]
        return next((c for c in known if c.digest == contract.digest), contract)

    def _replica_changed(self, replica: Replica) -> None:
        fields = {"plugin": self.source.config.name, "replica": replica.address}
        starting = (
            self.supplier is not None
            and replica.contract is None
            and replica.status is Status.UNHEALTHY
        )
        if replica.status is Status.READY:
            log.info("plugin is ready", extra={"fields": fields})
        elif not starting:
            log.warning(
                "plugin is %s: %s", replica.status.lower(), replica.reason, extra={"fields": fields}
            )
        self._update()
        all_checked = all(r.checked_at for r in self.replicas.values())
        if self.ready or (all_checked and not starting):
            self.stop_joining()

    def _update(self) -> None:
        replicas = list(self.replicas.values())
        self.ready = [r for r in replicas if r.status is Status.READY]
        self.last_resort = [r for r in replicas if r.only_slow]
        if self.ready:
            self.protocol, self.problem = self.ready[0].backend.protocol, None
        self.ready_since = (self.ready_since or time.monotonic()) if self.ready else None
        offered = list(dict.fromkeys(r.contract for r in self.ready or replicas if r.contract))
        if offered or any(r.status is Status.REJECTED for r in replicas):
            self.contracts = offered
        self.on_change()


async def _drain(replica: Replica) -> None:
    while replica.load.in_flight:
        await asyncio.sleep(0.02)
    await replica.close()
