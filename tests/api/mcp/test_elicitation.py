"""A server's questions, between clients and servers of both eras."""

import asyncio
import base64
import json
import time
from types import SimpleNamespace

import pytest

from cordis_harness.api.mcp.exchange import Exchange
from cordis_harness.api.mcp.messages import Message
from cordis_harness.api.mcp.patience import MAX_ROUNDS, time_to_answer
from cordis_harness.api.mcp.request_state import LIFETIME_S, Sealer, State
from cordis_harness.api.mcp.rounds import MAX_OF_A_USER, Rounds
from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Outcome
from cordis_protocol import mcp
from cordis_runtime.ports import free_port
from tests.api.mcp.desk import ACCEPT, ERAS, KEYS, Client, config, entry
from tests.support.gateway import Gateway, kind
from tests.support.in_process import make_call, serve_round
from tests.support.processes import in_background, needs
from tests.support.upstreams import PEERS
from tests.support.virtual_time import on_fake_clock
from tests.support.workshop import legacy, messages_of

BOTH = mcp.ELICITATION_MODES
pairs = pytest.mark.parametrize(("era", "server"), [(a, b) for a in ERAS for b in ERAS])


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, request):
    entries = [entry(era, era, methods={"twice": {"timeout_ms": 1000}}) for era in ERAS]
    entries += [entry("shared", "legacy", session="shared"), entry("slow", "legacy", "slow")]
    gateway = Gateway(tmp_path_factory.mktemp("asked"), config(*entries), key=KEYS["all"])
    request.addfinalizer(gateway.stop)
    return gateway


def first_round(client, name, **arguments):
    """The params that answer it."""
    result = client.once("tools/call", name=name, arguments=arguments)["result"]
    responses = dict.fromkeys(result["inputRequests"], ACCEPT)
    again = {"inputResponses": responses, "requestState": result["requestState"]}
    return {"name": name, "arguments": arguments, **again}


@pairs
def test_tools_prompts_and_reads_can_ask(gateway, era, server):
    client = Client(gateway, era, modes=BOTH)
    for action in ("decline", "cancel"):
        answer = {"action": action}
        assert client.call(f"{server}__confirm", lambda _, one=answer: one) == [answer]
    assert client.asked[0]["message"] == "Delete it?"
    said = client.result("prompts/get", name=f"{server}__asking")["messages"][0]["content"]
    assert json.loads(said["text"]) == json.loads(client.read(f"{server}://asking")) == [ACCEPT]
    assert client.call(f"{server}__visit") == [ACCEPT]
    assert client.asked[-1]["url"] == "https://desk.test/in"
    assert ("elicitationId" in client.asked[-1]) == (era == "legacy")


@pytest.mark.parametrize("server", ERAS)
def test_a_client_that_takes_tasks_is_asked_as_any_other_in_a_quick_call(gateway, server):
    client = Client(gateway, "modern", modes=BOTH)
    client.call(f"{server}__seen")  # its session may be slow to start
    client.capabilities |= {"extensions": {mcp.TASKS: {}}}
    assert client.call(f"{server}__twice") == [ACCEPT, ACCEPT]


@pytest.mark.parametrize("era", ERAS)
def test_the_users_time_is_outside_the_deadline(gateway, era):
    client = Client(gateway, era, modes=BOTH)
    client.call("legacy__seen")
    assert client.call("legacy__twice", lambda _: time.sleep(0.6) or ACCEPT) == [ACCEPT, ACCEPT]
    assert client.call("modern__twice") == [ACCEPT, ACCEPT]


@pytest.mark.parametrize("server", ERAS)
def test_a_caller_that_cannot_be_asked_is_told_so(gateway, server):
    response = gateway.call("confirm", plugin=server)
    assert (response.status_code, kind(response)) == (422, "input_required")
    for era in ERAS:
        for modes, tool in (((), "confirm"), (("form",), "visit")):
            client = Client(gateway, era, modes=modes)
            answer = client.once("tools/call", name=f"{server}__{tool}")
            assert "this caller cannot be asked" in json.dumps(answer) and not client.asked
            if era == server == "modern":
                assert answer["error"]["code"] == mcp.MISSING_CAPABILITY
            else:
                assert answer["result"]["isError"]
    assert "went on" in gateway.result("optional", plugin=server)


def test_a_url_that_must_be_visited_first(gateway):
    new = Client(gateway, "modern", modes=BOTH)
    assert new.call("legacy__gated")["gated"] == 2
    assert [question["mode"] for question in new.asked] == ["url"]
    old = Client(gateway, "legacy", modes=BOTH)
    with old.notices() as notices:
        error = old.once("tools/call", name="legacy__gated")["error"]
        assert (error["code"], error["data"]["elicitations"][0]["elicitationId"]) == (-32042, "e2")
        old.call("legacy__gated")
        assert next(notices) == ("complete", "e2")


def test_each_user_hears_of_their_own_visit_though_the_ids_are_equal(gateway):
    ada, lin = (Client(gateway, "legacy", user=user, modes=BOTH) for user in ("ada", "lin"))
    with ada.notices() as hers, lin.notices() as his:
        for client in (ada, lin):
            assert client.once("tools/call", name="legacy__gated")["error"]["code"] == -32042
        for client, notices in ((ada, hers), (lin, his)):
            client.call("legacy__gated")
            client.call("legacy__add", uri="legacy://later")
            assert next(notices) == ("complete", "e2")


@pytest.mark.parametrize("server", ERAS)
def test_a_state_fits_only_its_own_request_and_user(gateway, server):
    ada = Client(gateway, "modern", user="ada", modes=BOTH)
    again = first_round(ada, f"{server}__confirm", what="a")
    state = again["requestState"]
    assert b"private-to-the-server" not in base64.b64decode(state)
    for client, changes in (
        (Client(gateway, "modern", user="lin", modes=BOTH), {}),
        (Client(gateway, "modern", "old", user="ada", modes=BOTH), {}),
        (ada, {"arguments": {"what": "b"}}),
        (ada, {"name": f"{server}__twice"}),
        (ada, {"requestState": ("B" if state[0] == "A" else "A") + state[1:]}),
        *((ada, {"requestState": odd}) for odd in ("", "é", 5, {})),
        (ada, {"inputResponses": {"q": 5}}),
    ):
        assert client.once("tools/call", **again | changes)["error"]["code"] == -32602
    assert "accept" in ada.once("tools/call", **again)["result"]["content"][0]["text"]
    if server == "legacy":
        error = ada.once("tools/call", **again)["error"]
        assert "has been used" in error["message"] and error["data"]["maybe_executed"]


def test_a_state_expires_and_needs_the_same_key():
    now = [0]
    sealer = Sealer(b"k" * 32, lambda: now[0])
    sealed = sealer.seal(State("own"), "subject")
    assert Sealer(b"k" * 32, lambda: 1).open(sealed, "subject").own == "own"
    with pytest.raises(Failure, match="was not given"):
        Sealer(b"x" * 32).open(sealed, "subject")
    now[0] = LIFETIME_S + 1
    with pytest.raises(Failure, match="expired"):
        sealer.open(sealed, "subject")
    begun = Sealer(b"k" * 32, lambda: 0).seal(State(open_call="id"), "subject")
    with pytest.raises(Failure, match="expired") as raised:
        sealer.open(begun, "subject")
    assert raised.value.maybe_executed


@on_fake_clock
async def test_an_open_call_ends_when_its_user_does_not_come_back():
    call = make_call()

    async def work():
        await call.dialogue.open_call.ask({"message": "Sure?"})

    async def dispatch(call, adapt):
        with pytest.raises(Failure) as raised:
            await serve_round(call, call.dialogue, work)
        return Outcome(raised.value, None)

    rounds = Rounds(SimpleNamespace(call=dispatch), Sealer(b"k" * 32), None, asyncio.Event())
    message = Message(1, "tools/call", {}, {}, True, mcp.MODERN, BOTH)
    assert b"Sure?" in (await rounds.call(Exchange(message, None, call.caller), call)).body
    await asyncio.sleep(LIFETIME_S + 4)
    assert not call.dialogue.open_call.is_done
    await asyncio.sleep(2)
    assert call.dialogue.open_call.is_done


@on_fake_clock
async def test_a_user_has_only_so_long_to_answer():
    async with time_to_answer(asyncio.Event()):
        await asyncio.sleep(LIFETIME_S - 1)
    with pytest.raises(Failure) as raised:
        async with time_to_answer(asyncio.Event()):
            await asyncio.sleep(LIFETIME_S + 1)
    assert (raised.value.kind, raised.value.maybe_executed) == ("timeout", True)


async def test_a_gateway_that_is_stopping_asks_nothing():
    (stopping := asyncio.Event()).set()
    with pytest.raises(Failure, match="gateway stopped"):
        async with time_to_answer(stopping):
            pytest.fail("the user was asked")


@pytest.mark.parametrize("server", ERAS)
def test_a_gateway_that_stops_waits_for_no_answer_and_says_so(start_gateway, server):
    gateway = start_gateway(config(entry(server, server)), key=KEYS["all"])
    first_round(Client(gateway, "modern", user="away", modes=BOTH), f"{server}__confirm")
    request = Client(gateway, "legacy", modes=BOTH).request("tools/call", name=f"{server}__confirm")
    with messages_of(gateway, "POST", **request) as messages:
        question = next(messages)
        gateway.popen.terminate()
        withdrawal, ending = messages
    assert withdrawal == mcp.notification("notifications/cancelled", {"requestId": question["id"]})
    error = ending["result"]["_meta"]["cordis/error"]["data"]
    assert (error["kind"], error["maybe_executed"]) == ("unavailable", True)
    assert gateway.popen.wait(25) == 0  # before a call's deadline, or the grace


def test_open_calls_are_bounded_and_each_gets_its_own_answer(gateway):
    client = Client(gateway, "modern", user="many", modes=BOTH)
    rounds = [first_round(client, "legacy__confirm", what=str(n)) for n in range(MAX_OF_A_USER)]
    refused = client.once("tools/call", name="legacy__confirm")["result"]
    assert refused["_meta"]["cordis/error"]["data"]["kind"] == "overloaded"
    gateway.wait_until(lambda: client.call("legacy__seen")["cancelled"] == 1)
    for number, again in enumerate(rounds):
        answer = {"action": "accept", "content": {"n": number}}
        again["inputResponses"] = dict.fromkeys(again["inputResponses"], answer)
        assert json.loads(client.result("tools/call", **again)["content"][0]["text"]) == [answer]


@pytest.mark.parametrize("server", ERAS)
def test_a_legacy_client_is_asked_only_so_often_and_never_in_vain(gateway, server):
    client, name = Client(gateway, "legacy", user="patient", modes=BOTH), f"{server}__confirm"
    assert client.call(name, times=MAX_ROUNDS) == [ACCEPT] * MAX_ROUNDS
    client.asked.clear()
    result = client.result("tools/call", name=name, arguments={"times": MAX_ROUNDS + 1})
    error = result["_meta"]["cordis/error"]["data"]
    assert (error["kind"], error["maybe_executed"]) == ("input_required", True)
    assert len(client.asked) == MAX_ROUNDS
    gateway.wait_until(lambda: client.call(f"{server}__seen")["open"] == 0)


def test_only_the_session_that_was_asked_can_answer_or_cancel(gateway):
    client, other = (Client(gateway, "legacy", user="kim", modes=BOTH) for _ in range(2))
    request = client.request("tools/call", name="legacy__confirm")
    with messages_of(gateway, "POST", **request) as messages:
        reply = {"jsonrpc": "2.0", "id": next(messages)["id"], "result": ACCEPT}
        other.post(reply)
        client.post(mcp.notification("notifications/cancelled", {"requestId": 1}))
        withdrawal = mcp.notification("notifications/cancelled", {"requestId": reply["id"]})
        assert list(messages) == [withdrawal]
    assert client.post(reply).status_code == 202
    gateway.wait_until(lambda: client.call("legacy__seen")["cancelled"] == 1)
    assert client.post(legacy("ping")).json()["result"] == {}


@pytest.mark.parametrize("era", ERAS)
def test_an_answer_is_kept_though_the_call_that_carried_its_question_has_ended(gateway, era):
    def answer(question):
        what = question["params"]["message"]
        # Each call carries the other's question, and the first ends while that is open.
        time.sleep({"first": 0.5, "second": 1.2}.get(what, 0))
        return {"action": "accept", "content": {"what": what}}

    def confirm(what):
        return Client(gateway, era, user=era, modes=BOTH).call("slow__confirm", answer, what=what)

    confirm("to start its process")
    first = in_background(confirm, "first")
    time.sleep(0.1)
    answers = [confirm("second"), first.result()]
    assert [one.get("content") for [one] in answers] == [{"what": "second"}, {"what": "first"}]


@pytest.mark.parametrize("gap_s", [0, 0.05])
def test_a_call_that_its_user_has_left_takes_no_question_from_another(gateway, gap_s):
    client = Client(gateway, "modern", user=f"forgetful {gap_s}", modes=BOTH)
    first_round(client, "legacy__confirm")

    def after_the_others_have_come(question):
        time.sleep(5 * gap_s)
        return ACCEPT

    answers = client.call("legacy__confirm", after_the_others_have_come, times=4, gap_s=gap_s)
    assert answers == [ACCEPT] * 4
    assert len(client.asked) == 4


@pytest.mark.parametrize("change", [{"timeout_ms": 20_000}, {"env": {"A": "b"}}])
def test_a_request_outlasts_a_reload_only_if_its_server_does(start_gateway, change):
    gateway = start_gateway(config(entry("old", "legacy")), key=KEYS["all"])
    client = Client(gateway, "modern", modes=BOTH)
    again = first_round(client, "old__confirm")
    gateway.reload(config(entry("old", "legacy", **change)))
    result = client.result("tools/call", **again)
    if "env" in change:
        assert "A reload replaced the server" in result["content"][0]["text"]
        assert result["_meta"]["cordis/error"]["data"]["maybe_executed"]
    else:
        assert json.loads(result["content"][0]["text"]) == [ACCEPT]


def test_a_legacy_client_need_not_answer_to_learn_that_the_server_has_gone(gateway):
    client = Client(gateway, "legacy", user="left waiting", modes=BOTH)
    request = client.request("tools/call", name="legacy__confirm")
    with messages_of(gateway, "POST", **request) as messages:
        question = next(messages)
        Client(gateway, "modern", user="left waiting").result("tools/call", name="legacy__exit")
        withdrawal, ending = messages
    assert withdrawal == mcp.notification("notifications/cancelled", {"requestId": question["id"]})
    assert ending["result"]["_meta"]["cordis/error"]["data"]["maybe_executed"]


def test_a_question_that_the_server_takes_back_is_withdrawn(gateway):
    client = Client(gateway, "legacy", user="spared", modes=BOTH)
    request = client.request("tools/call", name="legacy__confirm")
    with messages_of(gateway, "POST", **request) as messages:
        question = next(messages)
        other = Client(gateway, "modern", user="spared")
        other.call("legacy__seen", stop_asking=True)
        assert next(messages)["params"] == {"requestId": question["id"]}
        assert other.call("legacy__seen")["open"] == 1  # it got no reply


def test_on_a_shared_process_no_user_gets_a_question_that_may_be_anothers(gateway):
    ada, lin = (Client(gateway, "modern", user=user, modes=BOTH) for user in ("ada", "lin"))
    again = first_round(ada, "shared__confirm")
    assert lin.result("tools/call", name="shared__confirm")["isError"] and not lin.asked
    assert not ada.result("tools/call", **again)["isError"] and not ada.asked


def test_an_open_call_whose_server_has_gone_may_have_run(gateway):
    client = Client(gateway, "modern", user="gone", modes=BOTH)
    again = first_round(client, "legacy__confirm")
    client.result("tools/call", name="legacy__exit")
    error = client.result("tools/call", **again)["_meta"]["cordis/error"]
    assert error["data"] == {"kind": "unavailable", "maybe_executed": True}


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
def test_a_real_legacy_server_over_http(start_process, start_gateway, transport, path):
    port, program = free_port(), needs("mcp-server-everything")
    command = ["node", "--require", PEERS / "on_loopback.cjs", program, transport]
    start_process(command, port=port, env={"PORT": str(port)})
    remote = {"name": "all", "protocol": "mcp", "endpoint": f"http://127.0.0.1:{port}/{path}"}
    entries = [remote, remote | {"name": "quiet", "exclude": ["mcp:*"]}]
    gateway = start_gateway(config(*entries), key=KEYS["all"])
    assert "trigger-elicitation-request" in gateway.wait_for("all")["methods"]
    assert "trigger-elicitation-request" not in gateway.wait_for("quiet")["methods"]
    assert kind(gateway.call("trigger-elicitation-request")) == "input_required"
    uri, answer = "demo://resource/dynamic/text/1", {"action": "accept", "content": {"name": "林"}}
    for era in ERAS:
        client = Client(gateway, era, user=era, modes=BOTH)
        said = client.result(
            "tools/call", lambda _: answer, name="all__trigger-elicitation-request"
        )
        assert "Name: 林" in said["content"][1]["text"]
        missing = client.once("resources/read", uri="demo://none")["error"]
        assert missing["message"] == "Resource not found"
        with client.notices(uri) as notices:
            client.result("tools/call", name="all__toggle-subscriber-updates", arguments={})
            assert next(notices) == ("updated", uri)
