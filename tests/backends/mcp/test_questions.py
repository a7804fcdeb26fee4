"""Who is asked a server's question, and what may follow the answer."""

import asyncio
import contextlib
import gc
import json
import sys
import weakref
from types import SimpleNamespace

import pytest

from cordis_harness.api.mcp.exchange import Exchange
from cordis_harness.api.mcp.messages import Message
from cordis_harness.api.mcp.request_state import LIFETIME_S, Sealer
from cordis_harness.api.mcp.rounds import Rounds
from cordis_harness.api.mcp.streams import CallStream
from cordis_harness.backends.reading import Reading
from cordis_harness.core.dialogue import Dialogue
from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Outcome
from cordis_protocol import mcp
from cordis_runtime import memory
from tests.api.mcp.desk import ERAS, KEYS, Client, config, entry
from tests.backends.mcp.test_sessions import refusal, user
from tests.support.in_process import make_call, serve_round
from tests.support.upstream_fixtures import soon
from tests.support.upstreams import PEERS
from tests.support.virtual_time import on_fake_clock

MB = 1_000_000


@pytest.mark.parametrize("next_user", ["ann", "bob"])
async def test_the_question_of_a_cancelled_call_reaches_no_other_user(drive, tmp_path, next_user):
    command = [sys.executable, "-S", str(PEERS / "late_asker.py")]
    up = await drive(protocol="mcp", command=command, session="shared")
    first = asyncio.create_task(up.call("work", {"ask": "Delete Ann's diary?"}, **user("ann")))
    await soon((tmp_path / "called").exists)
    first.cancel()
    await asyncio.wait([first])
    dialogue = Dialogue(("form",))
    second = up.call("work", dialogue=dialogue, **user(next_user))
    if next_user == "bob":
        assert "error" in (await second).value
    else:
        with pytest.raises(Failure, match="waits for the user"):
            await second
        dialogue.open_call.close()


def test_no_backup_runs_a_write_that_its_user_has_been_asked_about(start_gateway):
    policy = {"rate_limit": {"per_second": 0.001, "burst": 1}, "fallback": [{"method": "add"}]}
    entries = [entry(era, era, methods={"confirm": policy}) for era in ERAS]
    gateway = start_gateway(config(*entries), key=KEYS["all"])
    client = Client(gateway, "modern", modes=("form",))
    for server in ERAS:
        gateway.wait_for(server)
        call = {"name": f"{server}__confirm", "arguments": {"uri": f"{server}://written"}}
        result = client.result("tools/call", lambda _: {"action": "decline"}, **call)
        assert f"{server}://written" not in client.uris()
        error = result["_meta"]["cordis/error"]["data"]
        assert error["kind"] == "rate_limited"
        assert error.get("maybe_executed", False) == (server == "legacy")  # its request is open


@on_fake_clock
async def test_an_open_call_ends_if_it_expires_while_a_round_waits_to_be_refused():
    first = make_call()

    async def work():
        await first.dialogue.open_call.ask({"message": "Sure?"})

    async def dispatch(call, adapt):
        if call is not first:
            await asyncio.sleep(LIFETIME_S + 10)
            return Outcome(Failure("overloaded", "The queue is full"), None)
        return Outcome(await refusal(serve_round(call, call.dialogue, work)), None)

    rounds = Rounds(
        SimpleNamespace(call=dispatch), Sealer(b"k" * 32, lambda: 0), None, asyncio.Event()
    )

    def one_round(call, **params):
        message = Message(1, "tools/call", params, {}, True, mcp.MODERN, ("form",))
        return rounds.call(Exchange(message, None, call.caller), call)

    state = json.loads((await one_round(first)).body)["result"]["requestState"]
    await one_round(make_call(), requestState=state)
    await asyncio.sleep(1)
    assert first.dialogue.open_call.is_done


@on_fake_clock
async def test_an_open_call_that_is_cancelled_is_freed_at_once():
    dialogue = Dialogue(("form",))
    serving = asyncio.create_task(serve_round(make_call(), dialogue, asyncio.Event().wait))
    open_call = weakref.ref(dialogue.open_call)
    await asyncio.sleep(1)
    gc.disable()
    try:
        serving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await serving
        await asyncio.sleep(1)
        assert open_call() is None
    finally:
        gc.enable()


def new_request(budget):
    memory.work_for(hold := memory.Hold(budget))
    return hold


@pytest.mark.parametrize("ending", ["answered", "answered early", "given up", "forgotten"])
@on_fake_clock
async def test_an_open_call_stays_in_the_memory_budget(ending):
    budget, first, dialogue = memory.Budget(), make_call(), Dialogue(("form",))

    async def work():
        answer = dialogue.open_call.ask({"message": "Sure?"})
        await (asyncio.sleep(1) if ending == "answered early" else answer)
        with Reading("tool") as room:
            await room.expect(MB)
        return "done"

    (hold := new_request(budget)).take(2 * MB)  # its input
    assert (await refusal(serve_round(first, dialogue, work))).kind == "input_required"
    hold.close()
    await asyncio.sleep(2)
    assert round(budget.held / MB) == (5 if ending == "answered early" else 2)
    if ending == "given up":
        dialogue.open_call.close()
    elif ending == "forgotten":
        await asyncio.sleep(10 * LIFETIME_S)
    else:
        hold, dialogue.responses = new_request(budget), {key: {} for key in dialogue.questions}
        assert await serve_round(make_call(), dialogue, work) == "done"
        assert (hold.size, round(budget.held / MB)) == (5 * MB, 5)
        hold.close()
    assert (budget.held, budget.oversize) == (0, {})


@on_fake_clock
async def test_open_calls_cannot_outgrow_their_callers_share():
    budget, kinds = memory.Budget(4 * MB), []
    budget.bytes.resize(20 * MB)
    for _ in range(20):
        dialogue = Dialogue(("form",))

        async def work(dialogue=dialogue):
            await dialogue.open_call.ask({"message": "Sure?"})

        with contextlib.closing(new_request(budget)) as hold:
            hold.add(2 * MB)
            kinds.append((await refusal(serve_round(make_call(), dialogue, work))).kind)
    assert kinds == ["input_required"] * 8 + ["overloaded"] * 12
    assert budget.held < 16 * MB


@on_fake_clock
async def test_a_flood_of_progress_drops_no_question():
    sent = []

    async def send(data):
        await asyncio.sleep(1)
        sent.append(data)

    stream = CallStream(SimpleNamespace(stream=lambda headers: send), "token")
    for step in range(2000):
        stream.report({"progress": step})
        if step == 10:
            stream.put(b"a question")
    await stream.answer(b"the answer")
    assert (sent[0], len(sent)) == (b"a question", 257)
    assert (b'"progress":1999' in sent[-2], b"the answer" in sent[-1]) == (True, True)
