import asyncio

from cordis_runtime.turns import STEP_BYTES, STEPS, Turns


async def order_of(turns, steps, cancelled=()):
    """Starts all in one turn of the loop. Gives each step's caller and number as it went ahead."""
    order = []

    async def step(number, caller, size):
        if not turns.take(caller, size):
            await turns.wait(caller, size)
        order.append((caller, number))

    tasks = [asyncio.create_task(step(number, *one)) for number, one in enumerate(steps)]
    await asyncio.sleep(0)
    for number in cancelled:
        tasks[number].cancel()
    await asyncio.wait(tasks, timeout=30)
    return order


async def shared():
    await order_of(turns := Turns(), [("busy", 0), ("other", 0)])
    return turns


async def test_a_burst_keeps_its_order_and_lets_another_caller_by():
    order = await order_of(await shared(), [("busy", 0)] * 1000 + [("other", 0)])
    assert order.index(("other", 1000)) <= STEPS
    assert [number for caller, number in order if caller == "busy"] == list(range(1000))


async def test_two_bursts_alternate():
    order = await order_of(await shared(), [("busy", 0)] * 1000 + [("other", 0)] * 100)
    assert order.index(("other", 1099)) < 200 + 2 * STEPS


async def test_a_large_step_is_all_that_its_caller_gets_in_a_round():
    order = await order_of(await shared(), [("busy", STEPS * STEP_BYTES)] * 5 + [("other", 0)])
    assert order.index(("other", 5)) <= 1
    assert len(order) == 6


async def test_steps_that_are_cancelled_in_line_hold_nothing_up():
    order = await order_of(await shared(), [("busy", 0)] * 300, cancelled=range(100, 299))
    assert [number for _, number in order] == [*range(100), 299]


async def test_a_caller_that_is_alone_never_waits():
    turns = Turns()
    assert all(turns.take(caller, 1 << 20) for caller in ["only", ""] * 1000)
