import asyncio
import random
from types import SimpleNamespace

import pytest

from cordis_harness.backends.connections import Http2Connections
from cordis_harness.backends.mcp.pending import Pending, answer_in
from cordis_harness.backends.mcp.sse_link import _events_in
from cordis_harness.backends.reading import STREAM_WINDOW, WIDE_WINDOW, Reading, SharedReading
from cordis_harness.core.failure import Failure
from cordis_protocol import sse
from cordis_runtime import memory
from cordis_runtime.http import HttpError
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


@on_fake_clock
async def test_a_streams_comments_do_not_add_up():
    memory.work_for(hold := memory.Hold(new_budget()))
    parser = sse.Parser(4 * MB)
    with Reading("tool") as room:
        for _ in range(1000):
            assert not await room.events(parser, b": %b\n\n" % (b"a" * 2000))
        assert hold.size < memory.ALLOWANCE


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
    assert (budget.held, budget.oversize, budget.bytes.by_caller) == (0, {}, {})


@on_fake_clock
async def test_an_answer_that_can_never_fit_is_refused_at_once():
    memory.work_for(memory.Hold(new_budget()))
    with pytest.raises(Failure) as raised, Reading("tool") as room:
        await room.expect(100 * MB)
    assert (raised.value.kind, raised.value.maybe_executed) == ("too_large", True)
    assert not raised.value.counts


def hold_of(caller, budget):
    hold = memory.Hold(budget)
    hold.caller = caller
    return hold


@on_fake_clock
async def test_an_oversize_request_that_hangs_keeps_out_only_its_own_callers_next():
    budget = new_budget()
    hold_of("hung", budget).take(30 * MB)
    with pytest.raises(HttpError):
        hold_of("hung", budget).take(30 * MB)
    await asyncio.wait_for(hold_of("reader", budget).wait_for(30 * MB, "tool"), 1)
    hold_of("sender", budget).take(30 * MB)
    with pytest.raises(HttpError):  # together they have one limit
        hold_of("last", budget).take(budget.max_oversize - 89 * MB)
    assert budget.held == 90 * MB


@on_fake_clock
async def test_answers_that_wait_leave_room_for_those_that_arrive():
    budget = new_budget()
    holds = [memory.Hold(budget) for _ in range(300)]
    readers = [asyncio.create_task(hold.wait_for(MB // 10, "tool")) for hold in holds]
    await asyncio.sleep(1)
    assert not all(reader.done() for reader in readers)
    for _ in range(8):
        memory.Hold(budget).take(STREAM_WINDOW)
    for hold in holds:
        hold.close()
    await asyncio.wait_for(asyncio.gather(*readers), 1)


@on_fake_clock
async def test_answers_on_a_shared_stream_count_as_they_arrive_and_then_for_their_caller():
    memory.work_for(hold := memory.Hold(budget := new_budget()))
    pending = Pending("tool")
    answers = [pending.add({"id": n, "method": "tools/call"}, None) for n in range(20)]
    await pending.room.arriving(3 * MB)
    assert budget.held > 3 * MB
    pending.room.arrived()
    for n in range(20):
        pending.settle(n, ({"result": "a" * 3 * MB}, 3 * MB))
    assert answer_in(answers[0].result())[1] == 3 * MB
    assert answers[-1].result().maybe_executed
    assert budget.held == hold.size > 9 * MB


@on_fake_clock
async def test_messages_that_stall_on_shared_streams_keep_to_their_plugins_share():
    memory.work_for(memory.Hold(budget := new_budget()))
    stalling, other = [SharedReading("stalls") for _ in range(16)], SharedReading("other")
    for room in (*stalling, other):
        room.asker()
    arrivals = [asyncio.create_task(room.arriving(MB)) for room in stalling]
    await asyncio.sleep(1)
    assert 0 < budget.bytes.used < 20 * MB / 3
    assert budget.held < 10 * MB
    await asyncio.wait_for(other.arriving(4 * MB), 1)
    memory.Hold(budget).take(5 * MB)
    for room, arrival in zip(stalling, arrivals, strict=True):  # each has its turn
        await asyncio.wait_for(arrival, 1)
        room.arrived()
    other.arrived()
    assert (budget.held, budget.oversize) == (5 * MB - memory.ALLOWANCE, {})


@on_fake_clock
async def test_an_event_stream_that_stalls_within_a_long_event_is_ended():
    memory.work_for(memory.Hold(budget := new_budget()))

    async def content():
        yield sse.encode(b"1") + b"data: 2"
        await asyncio.sleep(3600)  # short of a long event, it may be silent
        yield b"a" * MB
        await asyncio.sleep(10)
        assert budget.held > MB
        await asyncio.Event().wait()

    (room := SharedReading("tool")).asker()
    response = SimpleNamespace(content=content(), aclose=lambda: asyncio.sleep(0))
    started = now()
    assert [event.data async for event in _events_in(response, 4 * MB, room)] == [b"1"]
    assert (round(now() - started), budget.held) == (3630, 0)


@on_fake_clock
async def test_http2_has_a_wide_window_only_while_memory_is_plentiful():
    memory.work_for(hold := memory.Hold(memory.Budget()))
    connections = Http2Connections(lambda window: window)
    assert [connections.take(None, others) for others in (0, 10, 20)] == [
        WIDE_WINDOW,
        WIDE_WINDOW,
        STREAM_WINDOW,
    ]
    hold.take(100 * MB)
    assert connections.take(None) == STREAM_WINDOW


@pytest.mark.parametrize("seed", range(12))
@on_fake_clock
async def test_no_mix_of_callers_and_answers_stalls_beside_an_oversize_request_that_hangs(seed):
    budget, dice = new_budget(), random.Random(seed)
    (hung := hold_of("hung", budget)).take(30 * MB)

    async def read(plugin, size):
        with Reading(plugin) as room:
            await room.expect(size // 2)
            await asyncio.sleep(dice.random())
            await room.expect(size)

    async def serve(caller):
        memory.work_for(hold := hold_of(caller, budget))
        try:
            await asyncio.sleep(10 * dice.random())
            async with asyncio.TaskGroup() as nodes:
                for _ in range(dice.randint(1, 3)):
                    nodes.create_task(read(dice.choice("ab"), dice.randrange(MB)))
            await asyncio.sleep(dice.random())
        finally:
            hold.close()

    callers = [f"caller{dice.randint(0, seed)}" for _ in range(30)]
    await asyncio.wait_for(asyncio.gather(*map(serve, callers)), 100)
    hung.close()
    assert (budget.held, budget.oversize) == (0, {})
