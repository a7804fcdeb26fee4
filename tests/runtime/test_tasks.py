"""Background tasks, on the fake clock."""

import asyncio
import itertools

import pytest

from cordis_runtime.tasks import Backoff, cancel, gather, spawn, supervise, supervising
from tests.support.virtual_time import now, on_fake_clock


async def crash():
    raise ValueError("a bug")


def logged_errors(caplog):
    return [type(record.exc_info[1]) for record in caplog.records]


def test_backoff_doubles_up_to_its_limit_and_resets_after_a_stable_run():
    backoff = Backoff(first_s=1, max_s=5, stable_s=10)
    assert [backoff.after(ran_s) for ran_s in (0, 0, 10, 0, 0, 11, 0)] == [1, 2, 4, 5, 5, 1, 2]


@on_fake_clock
async def test_a_crash_is_logged_but_not_an_expected_error_or_a_cancellation(caplog):
    expected = spawn(crash(), expected=(ValueError,))
    with pytest.raises(ValueError, match="a bug"):
        await expected
    await cancel([spawn(asyncio.sleep(1))])
    assert not caplog.records
    await asyncio.wait([spawn(crash(), expected=(OSError,))])
    assert logged_errors(caplog) == [ValueError]


@on_fake_clock
async def test_a_supervised_task_restarts_with_backoff_until_it_returns(caplog):
    lifetimes, starts = [0, 0, 0, 60, 0], []

    async def work():
        starts.append(now())
        if lifetimes:
            await asyncio.sleep(lifetimes.pop(0))
            await crash()

    await supervise(work)
    gaps = [later - earlier for earlier, later in itertools.pairwise(starts)]
    assert gaps == pytest.approx([0.1, 0.2, 0.4, 60.1, 0.2])
    assert logged_errors(caplog) == [ValueError] * 5


@on_fake_clock
async def test_tasks_of_a_block_outlive_each_others_crashes_and_end_with_it(caplog):
    events = []

    async def steady():
        events.append("started")
        try:
            await asyncio.sleep(3600)
        finally:
            await asyncio.sleep(1)
            events.append("cleaned up")

    async with supervising(crash, steady):
        await asyncio.sleep(5)
        assert events == ["started"]
    assert events == ["started", "cleaned up"]
    assert len(caplog.records) > 1
    assert asyncio.all_tasks() == {asyncio.current_task()}


@on_fake_clock
async def test_cancel_passes_over_what_is_absent_or_done():
    done, running = spawn(asyncio.sleep(0, "result")), spawn(asyncio.sleep(9))
    await done
    await cancel([None, done, running])
    assert (done.result(), running.cancelled()) == ("result", True)


@on_fake_clock
async def test_gather_keeps_results_that_answer_a_cancellation():
    async def answering():
        try:
            await asyncio.sleep(9)
        except asyncio.CancelledError:
            return "cut off"

    gathering = spawn(gather([asyncio.sleep(1, "quick"), answering()]))
    await asyncio.sleep(2)
    await cancel([gathering])
    assert gathering.result() == ["quick", "cut off"]
