"""Keeps a pipeline's run on the catalog that it began with, whatever a reload does meanwhile."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from cordis_harness.catalog.index import Index
from cordis_harness.catalog.pool import Pool
from cordis_harness.core.call import Call, Name, Reply, Service
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.core.target import Target


class Snapshot:
    """What one pipeline can reach of an index. Other plugins need not wait for its runs."""

    def __init__(self, pipeline: Target, index: Index, pools: dict[str, Pool]) -> None:
        self.index = index
        self.runs = 0
        self._reached = {target.plugin for target in _reachable(pipeline, index)}
        self.pools = {name: pools[name] for name in self._reached & pools.keys()}
        self._found: dict[Name, Target] = {}

    def find(self, name: Name) -> Target | None:
        """None for what had no contract yet: a run takes that as it comes."""
        target = self._found.get(name)
        if target is None:
            with contextlib.suppress(Failure):
                found = self.index.lookup(name, GATEWAY)
                if found.plugin in self._reached:
                    target = self._found[name] = found
        return target


class Snapshots:
    """Those that runs are using. `index` and `pools` give the catalog as it is now."""

    def __init__(self, index: Callable[[], Index], pools: Callable[[], dict[str, Pool]]) -> None:
        self._index, self._pools = index, pools
        self._latest: dict[Service, Snapshot] = {}  # of the present index, by pipeline
        self._in_use: set[Snapshot] = set()
        self._released = asyncio.Event()

    def pinned(self, pipeline: Target) -> Target:
        """The pipeline, with each run holding a snapshot. A nested run shares its caller's."""
        if not pipeline.calls:
            return pipeline

        async def on_snapshot(call: Call) -> Reply:
            if call.snapshot:
                return await pipeline.service(call)
            if on_snapshot not in self._latest:
                self._latest[on_snapshot] = Snapshot(pipeline, self._index(), self._pools())
            snapshot = call.snapshot = self._latest[on_snapshot]
            self._hold(snapshot)
            try:
                return await pipeline.service(call)
            finally:
                self._release(snapshot)

        return dataclasses.replace(pipeline, service=on_snapshot)

    @contextlib.contextmanager
    def of(self, pipeline: Target, index: Index) -> Iterator[Snapshot]:
        """One of an index that is not the catalog's."""
        self._hold(snapshot := Snapshot(pipeline, index, self._pools()))
        try:
            yield snapshot
        finally:
            self._release(snapshot)

    def _hold(self, snapshot: Snapshot) -> None:
        snapshot.runs += 1
        self._in_use.add(snapshot)

    def _release(self, snapshot: Snapshot) -> None:
        snapshot.runs -= 1
        if not snapshot.runs:
            self._in_use.remove(snapshot)
            self._released.set()

    def outdate(self) -> None:
        """The index has changed. Only the runs under way still hold the earlier one."""
        self._latest.clear()

    def move(self, old: Pool, new: Pool) -> None:
        """Runs go on with the pool that has taken another's place."""
        for snapshot in self._in_use:
            snapshot.pools = {n: new if p is old else p for n, p in snapshot.pools.items()}

    async def close_when_unused(self, pool: Pool) -> None:
        while any(pool in snapshot.pools.values() for snapshot in self._in_use):
            self._released.clear()
            await self._released.wait()
        await pool.close()


def _reachable(start: Target, index: Index) -> Iterator[Target]:
    waiting, seen = [start], {start.plugin}
    for target in waiting:
        if target.kind != "unknown":
            yield target
        for name in target.calls - seen:
            seen.add(name)
            waiting += index.of_plugin(name)
