"""Reconciles the catalog with the discovered services."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import urlsplit

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.pool import Pool
from cordis_harness.catalog.replica import Replica, Status
from cordis_harness.config.fleet import DiscoverySettings
from cordis_harness.config.harness import Config, PluginSource
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.discovery.instances import KnownInstances
from cordis_harness.discovery.listing import Instance, is_wanted
from cordis_harness.discovery.owners import Claim, NameOwners
from cordis_harness.discovery.probes import Probes, described
from cordis_harness.registry.store import Store
from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError
from cordis_protocol.names import shorten
from cordis_protocol.token import GATEWAY_CLAIMS
from cordis_runtime.tasks import supervising

log = logging.getLogger("cordis.discovery")

_RENAMED = "it now describes itself under another name"
_ALWAYS_CARRIED = (*GATEWAY_CLAIMS, "required_output_format")
_IDLE_S, _HANDING_OVER_S = 1, 0.05


@dataclasses.dataclass(frozen=True)
class DiscoveryConfig:
    """The configuration that discovered plugins are served under."""

    config: Config
    settings: DiscoverySettings
    ca_cert: bytes | None

    def source(self, name: str) -> PluginSource:
        return PluginSource(
            PluginConfig(name=name),
            self.config.directory,
            ca_cert=self.ca_cert,
            context_fields=self.settings.context_fields,
        )

    def url(self, address: str) -> str:
        return f"{'https' if self.ca_cert else 'http'}://{address}"


def bound_url(endpoint: str, address: str) -> str:
    """A configured plugin's endpoint, with an instance's host and port."""
    parts = urlsplit(endpoint)
    return parts._replace(netloc="".join(parts.netloc.rpartition("@")[:2]) + address).geturl()


def require_own_name(source: PluginSource, contract: Contract) -> None:
    """Validates a contract's name: an address may pass to another plugin while still listed."""
    if source.is_discovered and contract.name != source.config.name:
        raise ConfigError(_RENAMED)


class Reconciler:
    def __init__(
        self,
        catalog: Catalog,
        store: Store,
        new_pool: Callable[[PluginSource], Pool],
        discovery: DiscoveryConfig,
    ) -> None:
        self.discovery = discovery
        self.instances = KnownInstances()
        self.due = asyncio.Event()
        self._catalog = catalog
        self._new_pool = new_pool
        self._owners = NameOwners(store, self.due.set)
        self._probes = Probes(self._ask, self.due.set)
        self._replicas: dict[Instance, Replica] = {}
        self._bound: set[str] = set()
        self._refusals: set[str] = set()
        self._withheld: set[tuple[str, str]] = set()  # reported, as a plugin and a field
        self._handing_over = False

    def is_plugin(self, service: str) -> bool:
        return service in self._probes.plugin_services or service in self._bindings().values()

    async def run(self) -> None:
        async with supervising(self._owners.keep_writing, self._keep_reconciling):
            try:
                await asyncio.Event().wait()
            finally:
                self._probes.track(set())

    async def _keep_reconciling(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0 if self._handing_over else _IDLE_S):
                    await self.due.wait()
            self.due.clear()
            self.reconcile()
            await asyncio.sleep(_HANDING_OVER_S)

    def reconcile(self) -> None:
        instances = self._current_instances()
        bindings = self._bindings()
        self._probes.track({i for i in instances if i.service not in bindings.values()})
        self._replicas, self._handing_over = {}, False
        self._sync_configured(bindings, instances)
        self._sync_discovered(self._claims())
        self._report_withheld_fields()

    def clear(self, config: Config) -> None:
        """Removes all but the plugins of `config`, on their own endpoints."""
        self.discovery = dataclasses.replace(self.discovery, config=config)
        self.instances = KnownInstances()
        self._sync_configured({}, ())
        self._sync_discovered({})

    def _current_instances(self) -> set[Instance]:
        instances, settings = self.instances, self.discovery.settings
        for instance, replica in self._replicas.items():
            if replica.reason == _RENAMED:
                self._probes.names.pop(instance, None)
        if not instances.listing and not instances.is_connected:
            remembered = dict(self._owners.instances())
            instances.remember(remembered)
            self._probes.names = remembered | self._probes.names
        instances.prune(self._works, time.monotonic(), settings.grace_s)
        return {i for i in instances.instances() if is_wanted(i.service, settings.services)}

    def _bindings(self) -> dict[str, str]:
        configured = self.discovery.config.plugins
        return {
            n: service for n, service in self.discovery.settings.bind.items() if n in configured
        }

    def _sync_configured(self, bindings: Mapping[str, str], instances: Iterable[Instance]) -> None:
        """Points bound plugins at their instances, by the scheme and path of their own endpoint."""
        by_service = defaultdict(list)
        for instance in instances:
            by_service[instance.service].append(instance)
        for name in (self._bound | bindings.keys()) & self.discovery.config.plugins.keys():
            plugin = self._catalog.plugins[name]
            if own := plugin.source.config.urls:  # these serve while no instance is listed
                found = by_service[bindings.get(name, "")]
                urls = {bound_url(own[0], i.address): i for i in found}
                self._set_urls(plugin.pool, urls or dict.fromkeys(own))
        self._bound |= bindings.keys()

    def _claims(self) -> dict[str, Claim]:
        """By name, the one service that may serve it."""
        offers: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for instance, name in self._probes.names.items():  # in the order that they answered
            offers[name, instance.service].append(instance.address)
        claims: dict[str, Claim] = {}
        refusals = set()
        taken = self._taken_names()
        for (name, service), found in offers.items():
            owner = self._owner(name) or (claims[name].service if name in claims else service)
            refused = f"the service {service} is not served as {name}"
            if name in taken:
                refusals.add(f"{refused}: a configured plugin, method or pipeline has that name")
            elif owner != service:
                refusals.add(f"{refused}: the service {owner} has that name; see discovery.bind")
            else:
                claims[name] = Claim(service, tuple(sorted(found)))
        for refusal in refusals - self._refusals:
            log.warning("%s", refusal)
        self._refusals = refusals
        # A service whose instances are all down is still there, so its plugin is unhealthy.
        idle = self.instances.listing.keys() - {service for _, service in offers}
        for name in self._published() - claims.keys() - taken:
            if (last := self._owner(name)) and last in idle:
                claims[name] = Claim(last)
        return claims

    def _sync_discovered(self, claims: Mapping[str, Claim]) -> None:
        fresh: dict[str, tuple[PluginSource, Pool]] = {}
        for name, claim in claims.items():
            source, plugin = self.discovery.source(name), self._catalog.plugins.get(name)
            if plugin is None or plugin.source != source:
                fresh[name] = source, self._new_pool(source)
                log.info("discovered in the service %s", claim.service, extra=_about(name))
            pool = fresh[name][1] if name in fresh else self._catalog.plugins[name].pool
            urls = {self.discovery.url(a): Instance(claim.service, a) for a in claim.addresses}
            self._set_urls(pool, urls)
            if self.instances.is_connected:
                self._owners.record(name, claim, overrule=name in self.discovery.settings.bind)
        gone = self._published() - claims.keys()
        for name in gone:
            log.info("no longer discovered", extra=_about(name))
            if self.instances.is_connected:
                self._owners.withdraw(name)
        if fresh or gone:
            self._catalog.update(fresh, gone)

    def _report_withheld_fields(self) -> None:
        permitted = {*self.discovery.settings.context_fields, *_ALWAYS_CARRIED}
        withheld = {
            (name, field)
            for name in self._published()
            for contract in self._catalog.plugins[name].pool.contracts
            for method in contract.methods.values()
            for field in (*method.spec.context_token_fields, *method.spec.required_context_fields)
            if field not in permitted
        }
        for name, field in sorted(withheld - self._withheld):
            advice = "to pass it on, add it to discovery.context_fields"
            message = "its contract asks for the context field %r, which it does not get; %s"
            log.warning(message, shorten(field), advice, extra=_about(name))
        self._withheld = withheld

    def _set_urls(self, pool: Pool, urls: Mapping[str, Instance | None]) -> None:
        """Sets a pool's replicas. If all are replaced, the old serve until a new one is checked."""
        for url in urls.keys() - pool.replicas.keys():
            pool.add(url)
        wanted = [pool.replicas[url] for url in urls]
        if any(r.status is Status.READY for r in wanted) or all(r.checked_at for r in wanted):
            pool.set_urls(urls)
        else:
            self._handing_over = True
        self._replicas |= {i: pool.replicas[url] for url, i in urls.items() if i}

    def _works(self, instance: Instance) -> bool:
        replica = self._replicas.get(instance)
        return replica is not None and (replica.status is Status.READY or not replica.checked_at)

    def _owner(self, name: str) -> str | None:
        return self.discovery.settings.bind.get(name) or self._owners.owner(name)

    def _published(self) -> set[str]:
        return self._catalog.plugins.keys() - self.discovery.config.plugins.keys()

    def _taken_names(self) -> set[str]:
        configured = self.discovery.config.plugins
        targets = self._catalog.index.targets
        own = (t for t in targets if t.kind == "pipeline" or t.plugin in configured)
        return {*configured, *(target.method.name for target in own)}

    async def _ask(self, address: str) -> str | None:
        contract = await described(self.discovery.source("unnamed"), self.discovery.url(address))
        return contract.name if contract else None


def _about(plugin: str) -> dict[str, dict[str, str]]:
    return {"fields": {"plugin": plugin}}
