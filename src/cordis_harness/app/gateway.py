"""The parts of one gateway, and how a configuration is put into effect."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager

from cordis_harness.api.front import FrontDoor
from cordis_harness.api.router import Router
from cordis_harness.app.draft import Draft
from cordis_harness.auth.keys import Keys
from cordis_harness.auth.signing import Signing
from cordis_harness.backends.registry import new_backend
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.local_replicas import LocalProcesses
from cordis_harness.catalog.pool import Pool
from cordis_harness.catalog.replica import Status
from cordis_harness.catalog.stack import StackBuilder
from cordis_harness.config.harness import Config, PluginSource
from cordis_harness.core.events import AdminAction, Events
from cordis_harness.core.principal import Caller
from cordis_harness.processes.environment import inheritable
from cordis_harness.registry.stores import new_store
from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError, Finding, raise_faults
from cordis_runtime.logs import LogWriter

log = logging.getLogger("cordis.gateway")

Commit = Callable[[], None]
# How long a new plugin is waited for: one that runs elsewhere, and one that is being started.
_JOIN_S = (0.5, 15)
_PATIENT_JOIN_S = (3, 120)  # when no call is kept waiting by it


class Gateway:
    """Each feature's `install(gateway)` adds its routes, layers and hooks before the start.

    With no `log_writer` it only checks the files: no lifespan is entered, nothing is committed,
    and nothing may be written to `data_dir`.
    """

    def __init__(
        self, config: Config, environ: Mapping[str, str], log_writer: LogWriter | None
    ) -> None:
        self.config = config
        self.environ = environ
        self.log_writer = log_writer
        self.events = Events()
        self.keys = Keys.load(config, environ) if log_writer else Keys.throwaway()
        self.catalog = Catalog(
            StackBuilder(self.events, lambda source: self.keys.issuer_for(source))
        )
        self.router = Router()
        self.front = FrontDoor(self.router, self.events)
        self.store = new_store(config)
        self.url = ""  # where it listens; known before the lifespans are entered
        self.changing = asyncio.Lock()  # held by a reload or a PATCH
        self.stopping = asyncio.Event()  # endless streams must end when this is set

        # Run in a thread before a reload's reviews, to do their slow reading ahead.
        self.readers: list[Callable[[Config], None]] = []
        # Asked at start, on reload and by `cordis check`. Any fault refuses the whole draft.
        self.reviews: list[Callable[[Draft], Iterable[Finding]]] = [Draft.findings]
        # Asked at start and on reload. Each may raise ConfigError; its Commit may not.
        self.preparers: list[Callable[[Draft], Commit]] = []
        # Each raises ConfigError to have a plugin REJECTED.
        self.vetters: list[Callable[[PluginSource, Contract], None]] = []
        # Entered in order before the first commit; left after the last call has ended.
        self.lifespans: list[Callable[[], AbstractAsyncContextManager[object]]] = []
        # Each gives a reason why `/ready` should fail, or None.
        self.readiness: list[Callable[[], str | None]] = []

    def new_pool(
        self,
        source: PluginSource,
        config: Config,
        *,
        patient: bool = False,
        signing: Signing | None = None,
    ) -> Pool:
        """With the source's own replicas on their way up."""
        plugin = source.config
        env = inheritable(self.environ, config.file.variables)
        limit = config.settings.server.max_body_bytes

        def vet(contract: Contract) -> None:
            for vetter in self.vetters:
                vetter(source, contract)

        runs_it = bool(plugin.path or plugin.command)
        join_s = (_PATIENT_JOIN_S if patient else _JOIN_S)[runs_it]
        pool = Pool(
            source, lambda url: new_backend(source, url, limit, env | plugin.env), vet, join_s
        )
        if plugin.is_native and runs_it:
            env["CORDIS_LOG_LEVEL"] = config.settings.log.level
            env |= config.settings.tracing.plugin_environment()
            pool.supplier = LocalProcesses(
                pool, env | (signing or self.keys.signing).environment(plugin) | plugin.env
            )
            pool.supplier.resize(plugin.scaling.min if plugin.scaling else plugin.replicas)
        else:
            pool.set_urls(plugin.urls or ([""] if runs_it or plugin.spec else []))
        return pool

    def current_draft(self) -> Draft:
        plugins = self.catalog.plugins
        return self.draft(
            self.config, {n: plugins[n].pool for n in self.config.plugins if n in plugins}
        )

    def draft(self, config: Config, pools: Mapping[str, Pool]) -> Draft:
        discovered = {
            name: (plugin.source, plugin.pool)
            for name, plugin in self.catalog.plugins.items()
            if name not in self.config.plugins
        }
        configured = {name: (config.plugins[name], pool) for name, pool in pools.items()}
        return Draft(config, discovered | configured, self.catalog.overrides)

    async def start(self) -> None:
        await self._apply(self.config, wait_for_plugins=False)

    async def reload(self, caller: Caller) -> None:
        """All or nothing. Raises ConfigError, and the last good configuration goes on serving."""
        async with self.changing:
            try:
                config = await asyncio.to_thread(Config, self.config.file.path, self.environ)
                raise_faults(_fixed_until_restart(self.config, config))
                for read_ahead in self.readers:
                    await asyncio.to_thread(read_ahead, config)
                await self._apply(config, wait_for_plugins=True)
            except ConfigError as error:
                log.error("the reload was refused: %s", error)
                self.events.emit(AdminAction(caller, "reload", None, succeeded=False))
                raise
            log.info("reloaded")
            self.events.emit(AdminAction(caller, "reload", None, succeeded=True))

    async def _apply(self, config: Config, *, wait_for_plugins: bool) -> None:
        signing = self.keys.signing_for(config)
        pools: dict[str, Pool] = {}
        fresh: list[Pool] = []
        try:
            for name, source in config.plugins.items():
                current = self.catalog.plugins.get(name)
                needs_new_key = signing.outdates(self.keys.signing, source.config)
                if current and current.source.connects_like(source) and not needs_new_key:
                    pools[name] = current.pool
                else:
                    pools[name] = self.new_pool(
                        source, config, patient=wait_for_plugins, signing=signing
                    )
                    fresh.append(pools[name])
            if wait_for_plugins:  # the old replicas serve meanwhile
                await asyncio.gather(*(pool.joined.wait() for pool in fresh))
                raise_faults(self._failed_replacements(config, fresh))
            draft = self.draft(config, pools)
            raise_faults(finding for review in self.reviews for finding in review(draft))
            commits = [prepare(draft) for prepare in self.preparers]
        except BaseException:
            await asyncio.gather(*(pool.close() for pool in fresh))
            raise
        removed = self.config.plugins.keys() - config.plugins.keys()
        self.config, self.keys.signing = config, signing
        self.catalog.shared = config.settings.cordis
        self.catalog.update({name: draft.plugins[name] for name in pools}, remove=removed)
        for commit in commits:
            commit()
        for plugin in list(self.catalog.plugins.values()):
            plugin.pool.recheck()
            if plugin.pool.supplier and not plugin.policies.scaling:
                plugin.pool.supplier.resize(plugin.source.config.replicas)

    def _failed_replacements(self, config: Config, fresh: list[Pool]) -> Iterable[Finding]:
        """A working plugin is not given up for a broken one. An endpoint may simply be down."""
        for pool in fresh:
            plugin = pool.source.config
            current = self.catalog.plugins.get(plugin.name)
            status, reason = pool.status()
            is_broken = status is Status.REJECTED or plugin.path or plugin.command
            if current and current.pool.ready and not pool.ready and is_broken:
                yield config.plugin_finding(
                    plugin.name, message=f"as changed, it does not come up: {reason}"
                )


def _fixed_until_restart(old: Config, new: Config) -> Iterable[Finding]:
    def fixed(config: Config) -> dict[tuple[str, ...], object]:
        server = config.settings.server
        return {
            ("data_dir",): config.data_dir,
            ("cordis", "registry"): config.settings.cordis.registry,
            **{("server", name): getattr(server, name) for name in server.FIXED_UNTIL_RESTART},
        }

    before = fixed(old)
    for place, value in fixed(new).items():
        if value != before[place]:
            yield new.file.finding(place, "this takes a restart to change")
