import asyncio
import gc
import weakref

from cordis_runtime import tasks, tuning


class Knot:
    def __init__(self):
        self.own = self


async def test_an_old_cycle_is_freed_though_nothing_else_is_allocated(monkeypatch):
    monkeypatch.setattr(tuning, "_COLLECT_EVERY_S", 0)
    freed, knot = asyncio.Event(), Knot()
    weakref.finalize(knot, freed.set)
    gc.collect()  # it is now in the oldest generation
    del knot
    assert not freed.is_set()
    async with tasks.supervising(tuning.collect_cycles), asyncio.timeout(30):
        await freed.wait()
