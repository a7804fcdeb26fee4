import asyncio

import pytest

from cordis_runtime.deferred import DELAY_S, Deferred
from cordis_runtime.timers import Timers
from tests.support.virtual_time import on_fake_clock


@pytest.mark.parametrize("seconds", [0.01, 0.15], ids=["armed at once", "armed late"])
async def test_a_timer_ends_a_wait_and_leaves_the_task_usable(seconds):
    with pytest.raises(TimeoutError), Timers().after(seconds):
        await asyncio.Event().wait()
    assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize("takes_s", [0, 0.06])
async def test_a_block_that_has_ended_is_never_interrupted(takes_s):
    with Timers().after(0.5) as timer:
        await asyncio.sleep(takes_s)
    await asyncio.sleep(0.55)
    assert not timer.expired


async def test_a_cancellation_stays_a_cancellation():
    async def wait():
        with Timers().after(60):
            await asyncio.Event().wait()

    task = asyncio.create_task(wait())
    await asyncio.sleep(0.1)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@on_fake_clock
async def test_deferred_work_is_done_in_time_for_slow_keys_and_never_for_quick_ones():
    now, waited = asyncio.get_running_loop().time, {}
    deferred = Deferred(lambda key, added: waited.setdefault(key, now() - added))
    for number in range(100):
        deferred.add(("slow", number), now())
        deferred.add(("quick", number), now())
        await asyncio.sleep(0.003)
        del deferred.pending["quick", number]
    await asyncio.sleep(DELAY_S)
    assert waited.keys() == {("slow", number) for number in range(100)}
    assert max(waited.values()) <= DELAY_S + 1e-6
