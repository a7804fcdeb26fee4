import asyncio
import math

import pytest

from cordis_runtime.timers import Timers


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


@pytest.mark.parametrize("after_s", [0, 0.1], ids=["before it is armed", "after that"])
async def test_an_endless_timer_can_be_ended(after_s):
    with pytest.raises(TimeoutError), Timers().after(math.inf) as timer:
        asyncio.get_running_loop().call_later(after_s, timer.end_now)
        await asyncio.Event().wait()
