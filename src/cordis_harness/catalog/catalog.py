"""Everything that can be called. The config, discovery and pipelines feed it."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Mapping

from cordis_harness.catalog.index import Index
from cordis_harness.catalog.plugin import Plugin, Policies
from cordis_harness.catalog.pool import Pool
from cordis_harness.catalog.stack import StackBuilder
from cordis_harness.config.harness import GlobalSettings, PluginSource
from cordis_harness.config.plugin import Tuning
from cordis_harness.core.events import CatalogChanged
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target

_LISTING_WAITS_S = 2


class Catalog:
    """It is also the Dispatch. Every change is made in one step of the event loop."""

    def __init__(self, builder: StackBuilder) -> None:
        self.builder = builder
        self.plugins: dict[str, Plugin] = {}
        self.index = Index([])
        self.shared = GlobalSettings()
        self.overrides: dict[str, Tuning] = {}
        self._pipelines: list[Target] = []
        self._changed = asyncio.Event()
        self._closing: set[asyncio.Task[None]] = set()

    def find(self, plugin: str | None, method: str | None, caller: Caller) -> Target:
        return self.index.find(plugin, method, caller)

    def resolve(self, name: str, caller: Caller) -> Target:
        return self.index.resolve(name, caller)

    @property
    def joining(self) -> bool:
        """Whether a plugin that was just added has yet to say what it serves."""
        return not all(plugin.pool.joined.is_set() for plugin in self.plugins.values())

    async def when_found(self, lookup: Callable[[], Target], plugin: str | None = None) -> Target:
        """Runs `lookup` again while a miss may only mean that a plugin is still starting."""
        while True:
            try:
                return lookup()
            except Failure as failure:
                named = self.plugins.get(plugin or "")
                may_appear = not named.pool.joined.is_set() if named else self.joining
                if failure.kind != "not_found" or not may_appear:
                    raise
            await self._changed.wait()

    async def settled(self, timeout_s: float | None = _LISTING_WAITS_S) -> None:
        """Waits briefly for plugins that are starting, so that a listing is whole."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self.joining:
                    await self._changed.wait()

    def update(
        self, put: Mapping[str, tuple[PluginSource, Pool]], remove: Iterable[str] = ()
    ) -> None:
        """A plugin that stays keeps its breakers and limits. A replaced pool drains."""
        for name in remove:
            self._retire(self.plugins.pop(name).pool)
        for name, (source, pool) in put.items():
            plugin = self.plugins.setdefault(name, Plugin(source, pool, self._policies(source)))
            if plugin.pool is not pool:
                self._retire(plugin.pool)
            plugin.source, plugin.pool, plugin.quarantined, plugin.built_from = (
                source,
                pool,
                None,
                None,
            )
            pool.on_change = lambda plugin=plugin: self._refresh([plugin])  # type: ignore[misc]
        self._refresh(self.plugins.values(), always=True)

    def set_overrides(self, overrides: dict[str, Tuning]) -> None:
        self.overrides = overrides
        self._refresh(self.plugins.values())

    def set_pipelines(self, targets: Iterable[Target]) -> None:
        self._pipelines = [self.builder.with_layers(target) for target in targets]
        self._refresh([], always=True)

    async def close(self) -> None:
        for plugin in self.plugins.values():
            self._retire(plugin.pool)
        await asyncio.gather(*self._closing)

    def _policies(self, source: PluginSource) -> Policies:
        return Policies(
            self.overrides.get(source.config.name, Tuning()), source.config, self.shared
        )

    def _refresh(self, plugins: Iterable[Plugin], *, always: bool = False) -> None:
        rebuilt = [plugin for plugin in plugins if self._rebuild(plugin)]
        if rebuilt or always:
            methods = (target for plugin in self.plugins.values() for target in plugin.targets)
            discovered = {n for n, plugin in self.plugins.items() if plugin.source.is_discovered}
            self.index = Index([*methods, *self._pipelines], discovered)
            self._changed.set()
            self._changed = asyncio.Event()
            self.builder.events.emit(CatalogChanged())

    def _rebuild(self, plugin: Plugin) -> bool:
        pool = plugin.pool
        plugin.policies = self._policies(plugin.source)
        inputs = (pool.joined.is_set(), pool.contracts, pool.protocol, plugin.policies)
        if inputs == plugin.built_from:
            return False
        plugin.built_from = inputs
        plugin.targets = self.builder.targets(plugin, self) if pool.joined.is_set() else []
        return True

    def _retire(self, pool: Pool) -> None:
        pool.on_change = lambda: None
        closing = asyncio.create_task(pool.close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
