"""Holds every callable target. The config, discovery and pipelines feed it."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from cordis_harness.catalog.index import Group, Index, grouped
from cordis_harness.catalog.plugin import Plugin, Policies
from cordis_harness.catalog.pool import Pool
from cordis_harness.catalog.snapshot import Snapshot, Snapshots
from cordis_harness.catalog.stacks import Stacks
from cordis_harness.catalog.targets import TargetFactory
from cordis_harness.config.harness import GlobalSettings, PluginSource
from cordis_harness.config.patch import Override
from cordis_harness.core.call import Clock, Name
from cordis_harness.core.events import CatalogChanged, Events
from cordis_harness.core.target import Target
from cordis_protocol.contract import Contract
from cordis_runtime import tasks

log = logging.getLogger("cordis.catalog")

_LISTING_WAITS_S = 2


class Screen(Protocol):
    def __call__(self, plugin: Plugin, targets: list[Target]) -> list[Target]:
        """Those that may be served."""

    async def look_ahead(self, plugin: str, contract: Contract) -> None:
        """Makes that quick, for this contract."""


class Catalog:
    """The plugins and the index of targets. Every change is made in one step of the event loop.

    `stacked` wraps a target in its layers. For most methods that waits until they are called.
    """

    def __init__(
        self,
        events: Events,
        factory: TargetFactory,
        stacked: Callable[[Target], Target],
        clock: Clock,
    ) -> None:
        self.plugins: dict[str, Plugin] = {}
        self.index = Index([])
        self.shared = GlobalSettings()
        self.screen: Screen | None = None
        self.overrides: dict[str, Override] = {}
        self.clock = clock
        self._events, self._factory, self._stacked = events, factory, stacked
        self.stacks = Stacks(stacked)
        self._groups: dict[str, Group] = {}  # of the plugins
        self._pipelines: list[Target] = []
        self._changed = asyncio.Event()
        self._snapshots = Snapshots(
            lambda: self.index, lambda: {name: p.pool for name, p in self.plugins.items()}
        )
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def joining(self) -> bool:
        """Whether a plugin that was just added has yet to say what it serves."""
        return not all(plugin.pool.joined.is_set() for plugin in self.plugins.values())

    def may_appear(self, name: Name) -> bool:
        """Whether a plugin that is starting may yet serve this name."""
        named = self.plugins.get(name.split()[0])
        return name.form != "pipeline" and (
            not named.pool.joined.is_set() if named else self.joining
        )

    async def changed(self) -> None:
        await self._changed.wait()

    async def settled(self, timeout_s: float | None = _LISTING_WAITS_S) -> None:
        """Waits briefly for plugins that are starting, so that a listing is whole."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self.joining:
                    await self.changed()

    def update(
        self, put: Mapping[str, tuple[PluginSource, Pool]], remove: Iterable[str] = ()
    ) -> None:
        """A plugin that stays keeps its breakers and limits. A replaced pool outlives its runs."""
        removed = list(remove)
        for name in removed:
            self._retire(self.plugins.pop(name).pool)
        for name, (source, pool) in put.items():
            plugin = self.plugins.setdefault(name, Plugin(source, pool, self._policies(source)))
            if plugin.pool is not pool:
                if plugin.source.connects_like(source):  # only its keys are new
                    self._snapshots.move(plugin.pool, pool)
                self._retire(plugin.pool)
            # As text, since 1 and true are equal to Python.
            is_same = plugin.pool is pool and repr(plugin.source.config) == repr(source.config)
            if plugin.quarantined or not is_same:
                plugin.quarantined = plugin.built_from = None
            plugin.source, plugin.pool = source, pool
            pool.on_change = functools.partial(self._on_change, plugin)
            pool.look_ahead = functools.partial(self._look_ahead, name)
            pool.on_notice = self._events.emit
        if not self._refresh(self.plugins.values(), always=bool(removed)):
            self._announce()  # other settings may have changed, such as what a key allows

    def set_overrides(self, overrides: dict[str, Override]) -> None:
        self.overrides = overrides
        self._refresh(self.plugins.values())

    def set_screen(self, screen: Screen | None) -> None:
        self.screen = screen
        self._refresh(self.plugins.values())

    def set_pipelines(self, targets: Iterable[Target]) -> None:
        self._pipelines = [self._snapshots.pinned(self._stacked(target)) for target in targets]
        self._refresh([], always=True)

    def snapshot_with(
        self, pipelines: Iterable[Target], start: Target
    ) -> contextlib.AbstractContextManager[Snapshot]:
        """For a run of `start`, in which these pipelines stand in place of the present ones."""
        stacked = {target.id: self._stacked(target) for target in pipelines}
        methods = (
            t for t in self.index.targets if t.kind != "pipeline" and t.plugin not in stacked
        )
        return self._snapshots.of(start, Index([*methods, *stacked.values()]))

    async def aclose(self) -> None:
        for plugin in self.plugins.values():
            self._retire(plugin.pool)
        await asyncio.gather(*self._closing)

    def _policies(self, source: PluginSource) -> Policies:
        return Policies(
            self.overrides.get(source.config.name, Override()), source.config, self.shared
        )

    async def _look_ahead(self, plugin: str, contract: Contract) -> None:
        if self.screen:
            await self.screen.look_ahead(plugin, contract)

    def _on_change(self, plugin: Plugin) -> None:
        self._refresh([plugin])

    def _refresh(self, plugins: Iterable[Plugin], *, always: bool = False) -> bool:
        """Whether there is a new index."""
        rebuilt = [plugin for plugin in plugins if self._rebuild(plugin)]
        if rebuilt or always:
            self._groups |= {plugin.name: Group(plugin.targets) for plugin in rebuilt}
            self._groups = {name: self._groups[name] for name in self.plugins}
            # For a moment, a discovered plugin may still have a pipeline's name.
            rivals = (self.plugins[t.plugin] for t in self._pipelines if t.plugin in self.plugins)
            shared = (target for plugin in rivals for target in plugin.targets)
            groups = self._groups | grouped([*shared, *self._pipelines])
            discovered = {n for n, plugin in self.plugins.items() if plugin.source.is_discovered}
            withheld = {n: plugin.withheld for n, plugin in self.plugins.items() if plugin.withheld}
            self.index = Index(groups, discovered, withheld)
            self._snapshots.outdate()
            self._announce()
        return bool(rebuilt) or always

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        self._events.emit(CatalogChanged())

    def _rebuild(self, plugin: Plugin) -> bool:
        pool = plugin.pool
        plugin.policies = self._policies(plugin.source)
        policies = plugin.policies, repr(plugin.policies.override)  # as text, as in `update`
        inputs = (pool.joined.is_set(), pool.contracts, pool.protocol, policies, self.screen)
        if inputs == plugin.built_from:
            return False
        plugin.built_from = inputs
        plugin.limiter.configure(plugin.policies.of_plugin())
        if served := {name for contract in pool.contracts for name in contract.methods}:
            plugin.breakers = {k: v for k, v in plugin.breakers.items() if k in served}
        try:
            targets = self._factory.targets(plugin) if pool.joined.is_set() else []
            offered = frozenset(target.method.name for target in targets)
            targets = self.screen(plugin, targets) if self.screen else targets
            plugin.withheld = offered.difference(target.method.name for target in targets)
            # Building puts settings into effect: the plugin's with any stack, and a method's own.
            tripped = (name for name, own in plugin.breakers.items() if own.may_be_open)
            urgent = {*plugin.method_limiters, *tripped}
            for target in (*targets[:1], *(t for t in targets[1:] if t.method.name in urgent)):
                self.stacks.build(target)
            plugin.targets = targets
        except Exception:  # the other plugins, and this one's health checks, go on
            log.exception("a plugin cannot be served", extra={"fields": {"plugin": plugin.name}})
            plugin.targets, plugin.quarantined = [], "it cannot be served; see the gateway's log"
        return True

    def _retire(self, pool: Pool) -> None:
        pool.on_change = lambda: None
        closing = tasks.spawn(self._snapshots.close_when_unused(pool))
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
