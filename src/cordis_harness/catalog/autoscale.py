"""Resizes the local processes of each plugin that has `scaling`."""

import asyncio
import logging
import time
from weakref import WeakKeyDictionary

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.local_replicas import LocalProcesses
from cordis_harness.catalog.plugin import Plugin
from cordis_harness.catalog.pool import Pool
from cordis_harness.catalog.targets import PluginTarget
from cordis_harness.core.call import Call, Reply, Service
from cordis_harness.policies.scaling import Scaler

log = logging.getLogger("cordis.fleet")

_LOOK_EVERY_S = 0.25


class Autoscaler:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._scalers: WeakKeyDictionary[Pool, Scaler] = WeakKeyDictionary()
        self._due = asyncio.Event()

    def layer(self, target: PluginTarget, inner: Service) -> Service:
        """Times calls as their callers see them, unless they never reached a replica."""
        plugin = target.owner
        if not (plugin.policies.scaling and plugin.pool.supplier):
            return inner
        durations = self._scalers.setdefault(plugin.pool, Scaler()).durations
        self._due.set()

        async def timed(call: Call) -> Reply:
            try:
                return await inner(call)
            finally:
                if call.attempts:
                    durations.append(time.monotonic() - call.started)

        return timed

    async def run(self) -> None:
        while await self._due.wait():
            await asyncio.sleep(_LOOK_EVERY_S)
            scaled = [p for p in self._catalog.plugins.values() if p.pool in self._scalers]
            for plugin in scaled:
                self._look_at(plugin)
            if not scaled:
                self._due.clear()

    def _look_at(self, plugin: Plugin) -> None:
        pool, rule = plugin.pool, plugin.policies.scaling
        processes = pool.supplier
        assert isinstance(processes, LocalProcesses)
        if rule is None:
            del self._scalers[pool]
            wanted = plugin.source.config.replicas
        else:
            in_flight = sum(replica.load.in_flight for replica in pool.replicas.values())
            wanted = self._scalers[pool].wanted(
                rule, processes.count, len(pool.ready), in_flight, time.monotonic()
            )
        if wanted != processes.count:
            fields = {"plugin": plugin.name, "replicas": wanted}
            log.info("scaling from %d to %d", processes.count, wanted, extra={"fields": fields})
            processes.resize(wanted)
