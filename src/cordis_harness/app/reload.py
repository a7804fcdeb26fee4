"""Puts a configuration into effect, at the start and on a reload: all of it, or nothing."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping

from cordis_harness.app import pools
from cordis_harness.app.draft import Draft
from cordis_harness.app.pipelines import PipelineLoader
from cordis_harness.app.review import review
from cordis_harness.auth.keys import Keys
from cordis_harness.auth.signing import Signing
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.pool import Pool
from cordis_harness.catalog.replica import Status
from cordis_harness.catalog.review import Remark
from cordis_harness.config.harness import Config, PluginSource
from cordis_harness.core.events import AdminAction, CatalogChanged, Events
from cordis_harness.core.principal import Caller
from cordis_harness.credentials.broker import Broker
from cordis_protocol.findings import ConfigError, Finding, dotted, raise_faults

log = logging.getLogger("cordis.gateway")

Commit = Callable[[], None]


class Reloader:
    """Holds the configuration in force. `prepare` readies the gateway's other parts for one."""

    def __init__(
        self,
        config: Config,
        environ: Mapping[str, str],
        keys: Keys,
        catalog: Catalog,
        events: Events,
        loader: PipelineLoader,
        prepare: Callable[[Draft], Commit],
        broker: Broker,
    ) -> None:
        self.config = config
        self.lock = asyncio.Lock()  # held by a reload or a PATCH
        self._environ, self._keys, self._catalog, self._events = environ, keys, catalog, events
        self._loader, self._prepare, self._broker = loader, prepare, broker
        self._reviewed: dict[str, object] = {}
        self._logged: dict[str, list[Remark]] = {}
        events.subscribe(CatalogChanged, self._log_remarks)

    async def start(self) -> None:
        await self._apply(self.config, wait_for_plugins=False)

    async def reload(self, caller: Caller) -> None:
        """Raises ConfigError, and the last good configuration goes on serving."""
        async with self.lock:
            try:
                config = await asyncio.to_thread(Config, self.config.file.path, self._environ)
                raise_faults(_fixed_until_restart(self.config, config))
                await asyncio.to_thread(self._loader.read_ahead, config)
                await self._apply(config, wait_for_plugins=True)
            except ConfigError as error:
                log.error("the reload was refused: %s", error)
                self._events.emit(AdminAction(caller, "reload", None, succeeded=False))
                raise
            log.info("reloaded")
            self._events.emit(AdminAction(caller, "reload", None, succeeded=True))

    def new_pool(self, source: PluginSource) -> Pool:
        return self._new_pool(source, self.config, self._keys.signing, waits_long=False)

    def current_draft(self) -> Draft:
        plugins = self._catalog.plugins
        configured = {name: plugins[name].pool for name in self.config.plugins if name in plugins}
        return self._draft(self.config, configured)

    def _new_pool(
        self, source: PluginSource, config: Config, signing: Signing, *, waits_long: bool
    ) -> Pool:
        return pools.new_pool(
            source, config, self._environ, signing,
            lambda: self.config.settings.governance.require, self._broker, waits_long=waits_long,
        )  # fmt: skip

    def _draft(self, config: Config, pools: Mapping[str, Pool]) -> Draft:
        discovered = {
            name: (plugin.source, plugin.pool)
            for name, plugin in self._catalog.plugins.items()
            if name not in self.config.plugins
        }
        configured = {name: (config.plugins[name], pool) for name, pool in pools.items()}
        return Draft(config, discovered | configured, self._catalog.overrides)

    async def _apply(self, config: Config, *, wait_for_plugins: bool) -> None:
        catalog, signing = self._catalog, self._keys.signing_for(config)
        kept: dict[str, Pool] = {}
        fresh: dict[str, Pool] = {}
        try:
            for name, source in config.plugins.items():
                current = catalog.plugins.get(name)
                needs_new_key = signing.outdates(self._keys.signing, source.config)
                if current and current.source.connects_like(source) and not needs_new_key:
                    kept[name] = current.pool
                else:
                    fresh[name] = self._new_pool(
                        source, config, signing, waits_long=wait_for_plugins
                    )
            if wait_for_plugins:  # the old replicas serve meanwhile
                await asyncio.gather(*(pool.joined.wait() for pool in fresh.values()))
                raise_faults(self._failed_replacements(config, fresh))
            draft = self._draft(config, {n: kept.get(n) or fresh[n] for n in config.plugins})
            findings = review(draft, self._loader, self._environ)
            # With thousands of methods it takes long, and on a reload calls are being served.
            raise_faults(await asyncio.to_thread(list, findings) if wait_for_plugins else findings)
            commit = self._prepare(draft)
        except BaseException:
            await asyncio.gather(*(pool.close() for pool in fresh.values()))
            raise
        removed = self.config.plugins.keys() - config.plugins.keys()
        for name in (fresh.keys() | removed) & catalog.plugins.keys():
            old = catalog.plugins[name]
            old.pool.keep_signer(self._keys.signing.signer(name, old.source.config.jwt_secret))
        self.config, self._keys.signing, catalog.shared = config, signing, config.settings.cordis
        catalog.update({name: draft.plugins[name] for name in config.plugins}, remove=removed)
        commit()
        for plugin in list(catalog.plugins.values()):
            plugin.pool.recheck()
            if plugin.pool.supplier and not plugin.policies.scaling:
                plugin.pool.supplier.resize(plugin.source.config.replicas)

    def _failed_replacements(self, config: Config, fresh: dict[str, Pool]) -> Iterable[Finding]:
        """A working plugin is not given up for a broken one. An endpoint may simply be down."""
        for name, pool in fresh.items():
            plugin, current = pool.source.config, self._catalog.plugins.get(name)
            status, reason = pool.status()
            is_broken = status is Status.REJECTED or plugin.is_local
            if current and current.pool.ready and not pool.ready and is_broken:
                message = f"as changed, it does not come up: {reason}"
                yield config.plugin_finding(name, message=message)

    def _log_remarks(self, _: CatalogChanged) -> None:
        """Notes, and faults that show late or lie in an override. Each once, while it holds."""
        plugins, draft, earlier = self._catalog.plugins, self.current_draft(), self._reviewed
        self._reviewed = {name: plugin.built_from for name, plugin in plugins.items()}
        self._logged = {name: said for name, said in self._logged.items() if name in plugins}
        for name in draft.plugins:
            if not plugins[name].targets or earlier.get(name) == self._reviewed[name]:
                continue
            said, self._logged[name] = self._logged.get(name, []), list(draft.remarks(name))
            for remark in (remark for remark in self._logged[name] if remark not in said):
                text = f"{dotted(remark.place)}: {remark.message}"
                extra = {"fields": {"plugin": name}}
                if remark.is_fault and name in self.config.plugins:
                    found = self.config.plugin_finding(name, *remark.place, message=remark.message)
                    extra["fields"]["at"] = f"{found.file}:{found.line}"
                if remark.is_fault:
                    log.error("a setting or runtime override has no effect: %s", text, extra=extra)
                else:
                    log.warning("%s", text, extra=extra)


def _fixed_until_restart(old: Config, new: Config) -> Iterable[Finding]:
    def fixed(config: Config) -> dict[tuple[str, ...], object]:
        server = config.settings.server
        return {
            ("data_dir",): config.data_dir,
            ("database",): config.settings.database,
            ("cordis", "registry"): config.settings.cordis.registry,
            ("audit", "enabled"): config.settings.audit.enabled,
            **{("server", name): getattr(server, name) for name in server.FIXED_UNTIL_RESTART},
        }

    before = fixed(old)
    for place, value in fixed(new).items():
        if value != before[place]:
            yield new.file.finding(place, "this takes a restart to change")
