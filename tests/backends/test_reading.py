import asyncio

import pytest

from cordis_harness.backends.reading import Reading
from cordis_harness.core.failure import Failure
from cordis_protocol import sse
from cordis_runtime import memory
from tests.support.virtual_time import now, on_fake_clock

MB = 1_000_000


def new_budget():
    budget = memory.Budget(4 * MB)
    budget.bytes.resize(20 * MB)
    return budget


@on_fake_clock
async def test_a_stream_holds_only_its_latest_event():
    memory.work_for(hold := memory.Hold(new_budget()))
    parser, event = sse.Parser(4 * MB), sse.encode(b'"%b"' % (b"a" * MB))
    with Reading("tool") as room:
        for _ in range(50):
            assert not await room.events(parser, event[:-10])
            assert 2 * MB < hold.size < 4 * MB
            assert len(await room.events(parser, event[-10:])) == 1
    assert 2 * MB < hold.size < 4 * MB


@pytest.mark.parametrize("cancel_every", [0, 2, 3])
@on_fake_clock
async def test_answers_that_wait_on_each_other_all_end_and_leave_nothing(cancel_every):
    budget, peak = new_budget(), 0

    async def read():
        nonlocal peak
        memory.work_for(hold := memory.Hold(budget))
        try:
            with Reading("tool") as room:
                for size in range(MB // 10, 3 * MB, MB // 10):
                    await room.expect(size)
                    peak = max(peak, budget.bytes.used)
                    await asyncio.sleep(0.1)
        finally:
            hold.close()

    started, readers = now(), [asyncio.create_task(read()) for _ in range(30)]
    for reader in readers[::cancel_every] if cancel_every else ():
        await asyncio.sleep(0.35)
        reader.cancel()
    await asyncio.wait(readers, timeout=100)
    assert now() - started < 100
    assert not any(reader.exception() for reader in readers if not reader.cancelled())
    assert 5 * MB < peak < 20 * MB
    assert (budget.held, budget.oversize, budget.bytes.by_caller) == (0, None, {})


@on_fake_clock
async def test_an_answer_that_can_never_fit_is_refused_at_once():
    memory.work_for(memory.Hold(new_budget()))
    with pytest.raises(Failure) as raised, Reading("tool") as room:
        await room.expect(100 * MB)
    assert (raised.value.kind, raised.value.maybe_executed) == ("too_large", True)
    assert not raised.value.counts
