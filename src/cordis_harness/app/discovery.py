"""Starts, changes and stops discovery as the configuration says."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from cordis_harness.app.draft import Draft
from cordis_harness.app.gateway import Commit, Gateway
from cordis_harness.backends.http import HttpClient
from cordis_harness.config.fleet import DiscoverySettings
from cordis_harness.core.events import CatalogChanged
from cordis_harness.discovery.consul import Consul
from cordis_harness.discovery.etcd import EtcdDirectory
from cordis_harness.discovery.feed import DiscoveryConfig, Feed, require_own_name
from cordis_harness.discovery.kubernetes import Kubernetes
from cordis_harness.discovery.listing import Directory, Listing, is_wanted
from cordis_protocol.findings import ConfigError, Finding
from cordis_runtime.cluster.access import read_pem
from cordis_runtime.cluster.contact import Contact


class Discovery:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._feed: Feed | None = None
        self._tasks: list[asyncio.Task[None]] = []

    def install(self) -> None:
        gateway = self._gateway
        gateway.reviews.append(self._review)
        gateway.preparers.append(self._prepare)
        gateway.vetters.append(require_own_name)
        gateway.lifespans.append(self._running)
        gateway.events.subscribe(CatalogChanged, self._wake)

    def _wake(self, _: CatalogChanged) -> None:
        if self._feed:
            self._feed.due.set()

    @contextlib.asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await asyncio.gather(*self._stop(), return_exceptions=True)

    def _review(self, draft: Draft) -> Iterator[Finding]:
        config, settings = draft.config, draft.config.settings.discovery
        if settings is None:
            return
        for name, service in settings.bind.items():
            place = ("discovery", "bind", name)
            if not is_wanted(service, settings.services):
                yield config.file.finding(place, f"{service!r} is not among `services`")
            if name in config.plugins and not config.plugins[name].config.urls:
                yield config.file.finding(place, "a configured plugin needs an `endpoint` for this")
        if settings.endpoints or settings.type != "kubernetes":  # a pod's files are not here
            self._prepare(draft)

    def _prepare(self, draft: Draft) -> Commit:
        """Reads the files that the settings name, and starts nothing until the commit."""
        config, settings = draft.config, draft.config.settings.discovery
        if settings is None:
            return self._switch_off
        try:
            ca_cert = read_pem(settings.plugin_ca_cert)
            terms = DiscoveryConfig(config, settings, ca_cert)
            if ca_cert:  # raises if it is not usable
                HttpClient(terms.source("plugin_ca_cert"), terms.url("localhost"), 0)
            directory = self._directory(settings)
        except ConfigError as error:
            raise ConfigError(config.file.finding(("discovery",), str(error))) from None
        return lambda: self._follow(directory, terms)

    def _directory(self, settings: DiscoverySettings) -> Directory:
        if settings.type == "consul":
            return Consul(settings, lambda name: bool(self._feed and self._feed.is_plugin(name)))
        if settings.type == "etcd":
            return EtcdDirectory(settings)
        return Kubernetes(settings, self._gateway.environ)

    def _follow(self, directory: Directory, terms: DiscoveryConfig) -> None:
        gateway = self._gateway
        self._stop()
        feed = self._feed = self._feed or Feed(
            gateway.catalog, gateway.store, lambda s: gateway.new_pool(s, gateway.config), terms
        )
        feed.terms = terms
        feed.reconcile()  # at once: the new configuration may have taken a name
        contact = Contact(f"{terms.settings.type} discovery", "known replicas go on serving")

        def publish(listing: Listing) -> None:
            contact.made()
            feed.roster.listed(listing)
            feed.due.set()

        following = contact.keep(lambda: directory.follow(publish), feed.roster.lost_contact)
        self._tasks = [asyncio.create_task(following), asyncio.create_task(feed.run())]

    def _switch_off(self) -> None:
        if self._feed:
            self._stop()
            self._feed.clear(self._gateway.config)
            self._feed = None

    def _stop(self) -> list[asyncio.Task[None]]:
        stopped, self._tasks = self._tasks, []
        for task in stopped:
            task.cancel()
        return stopped
