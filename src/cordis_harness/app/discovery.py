"""Starts, changes and stops discovery as the configuration says."""

import asyncio
from collections.abc import Callable, Iterator, Mapping

from cordis_harness.backends.http import HttpClient
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.pool import Pool
from cordis_harness.config.fleet import DiscoverySettings
from cordis_harness.config.harness import Config, PluginSource
from cordis_harness.core.events import CatalogChanged, Events
from cordis_harness.discovery.consul import Consul
from cordis_harness.discovery.etcd import EtcdDirectory
from cordis_harness.discovery.kubernetes import Kubernetes
from cordis_harness.discovery.listing import Directory, Listing, is_wanted
from cordis_harness.discovery.reconciler import DiscoveryConfig, Reconciler
from cordis_harness.registry.store import Store
from cordis_protocol.findings import ConfigError, Finding
from cordis_runtime import tasks
from cordis_runtime.cluster.access import read_pem
from cordis_runtime.cluster.contact import Contact


class Discovery:
    def __init__(
        self,
        catalog: Catalog,
        store: Store,
        events: Events,
        environ: Mapping[str, str],
        new_pool: Callable[[PluginSource], Pool],
    ) -> None:
        self._catalog, self._store, self._environ = catalog, store, environ
        self._new_pool = new_pool
        self._reconciler: Reconciler | None = None
        self._tasks: list[asyncio.Task[None]] = []
        events.subscribe(CatalogChanged, self._wake)

    def prepare(self, config: Config) -> Callable[[], None]:
        """Reads the files that the settings name, and gives the function that starts using them."""
        if (settings := config.settings.discovery) is None:
            return lambda: self._switch_off(config)
        opened = open_discovery(config, settings, self._environ, self._is_plugin)
        return lambda: self._follow(*opened)

    async def aclose(self) -> None:
        await tasks.cancel(self._tasks)

    def _is_plugin(self, name: str) -> bool:
        return bool(self._reconciler and self._reconciler.is_plugin(name))

    def _wake(self, _: CatalogChanged) -> None:
        if self._reconciler:
            self._reconciler.due.set()

    def _follow(self, directory: Directory, discovery: DiscoveryConfig) -> None:
        self._stop()
        reconciler = self._reconciler = self._reconciler or Reconciler(
            self._catalog, self._store, self._new_pool, discovery
        )
        reconciler.discovery = discovery
        reconciler.reconcile()  # at once: the new configuration may have taken a name
        contact = Contact(f"{discovery.settings.type} discovery", "known replicas go on serving")

        def publish(listing: Listing) -> None:
            contact.made()
            reconciler.instances.listed(listing)
            reconciler.due.set()

        following = contact.keep(
            lambda: directory.follow(publish), reconciler.instances.disconnected
        )
        self._tasks = [tasks.spawn(following), tasks.supervise(reconciler.run)]

    def _switch_off(self, config: Config) -> None:
        if self._reconciler:
            self._stop()
            self._reconciler.clear(config)
            self._reconciler = None

    def _stop(self) -> None:
        while self._tasks:
            self._tasks.pop().cancel()


def review_discovery(config: Config, environ: Mapping[str, str]) -> Iterator[Finding]:
    if (settings := config.settings.discovery) is None:
        return
    for name, service in settings.bind.items():
        place = ("discovery", "bind", name)
        if not is_wanted(service, settings.services):
            yield config.file.finding(place, f"{service!r} is not among `services`")
        if name in config.plugins and not config.plugins[name].config.urls:
            yield config.file.finding(place, "a configured plugin needs an `endpoint` for this")
    if settings.endpoints or settings.type != "kubernetes":  # a pod's files are not here
        try:
            open_discovery(config, settings, environ, lambda _: False)
        except ConfigError as error:
            yield from error.findings


def open_discovery(
    config: Config,
    settings: DiscoverySettings,
    environ: Mapping[str, str],
    is_plugin: Callable[[str], bool],
) -> tuple[Directory, DiscoveryConfig]:
    try:
        discovery = DiscoveryConfig(config, settings, read_pem(settings.plugin_ca_cert))
        if settings.plugin_ca_cert:  # raises if it is not usable
            HttpClient(discovery.source("plugin_ca_cert"), discovery.url("localhost"), 0)
        if settings.type == "consul":
            return Consul(settings, is_plugin), discovery
        is_etcd = settings.type == "etcd"
        return EtcdDirectory(settings) if is_etcd else Kubernetes(settings, environ), discovery
    except ConfigError as error:
        raise ConfigError(config.file.finding(("discovery",), str(error))) from None
