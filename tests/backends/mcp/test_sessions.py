"""Each principal has its own session or process."""

import asyncio
import contextlib
import itertools
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from cordis_harness.api.mcp.sessions import Sessions as ClientSessions
from cordis_harness.backends.mcp import stdio_link
from cordis_harness.backends.mcp.sessions import RESTARTED_META
from cordis_harness.core.failure import Blame, Failure
from cordis_harness.core.principal import Caller
from cordis_protocol import mcp, mcp_features
from cordis_runtime.ports import free_port
from tests.support.fake_plugin import Raw
from tests.support.gateway import Gateway, kind
from tests.support.in_process import make_call
from tests.support.processes import Process, cordis, eventually, listens, needs_venv
from tests.support.upstream_fixtures import soon
from tests.support.upstreams import PEERS, ScriptedMcp

STDIO = {"protocol": "mcp", "command": [sys.executable, "-S", str(PEERS / "login_server.py")]}
KEYS = {"keys": [{"name": n, "key": n * 20, "admin": True} for n in "ab"]}
PATIENT = {"timeout_ms": 60_000}


def user(user_id, caller="app"):
    return {"caller": Caller(caller), "context": {"user_id": user_id}}


def started(directory):
    return [int(pid) for pid in (directory / "starts").read_text().split()]


def running(directory):
    return list(filter(psutil.pid_exists, started(directory)))


async def whoami(up, *who):
    return (await up.call("whoami", **user(*who))).value


async def login(up, name, caller="app"):
    return await up.call("login", {"name": name}, **user(name, caller))


async def refusal(work):
    with pytest.raises(Failure) as caught:
        await work
    return caught.value


def ask(gateway, plugin, method, key, user_id, timeout_ms=None, **params):
    fields = {"context": {"user_id": user_id}, "timeout_ms": timeout_ms or 30_000}
    headers = {"authorization": f"Bearer {key * 20}"}
    return gateway.call(method, params, plugin=plugin, headers=headers, **fields)


@pytest.fixture(scope="module")
def remote(tmp_path_factory, request):
    """Entries for a real server on each of the two HTTP transports."""
    directory, entries = tmp_path_factory.mktemp("remote"), {}
    for transport, path in (("streamable-http", "mcp"), ("sse", "sse")):
        port = free_port()
        command = [needs_venv("mcp-1.10"), PEERS / "session_server.py", port, transport]
        server = Process(command, directory / f"{path}.log")
        request.addfinalizer(server.stop)
        server.wait_until(lambda port=port: listens(port))
        entries[path] = {"protocol": "mcp", "endpoint": f"http://127.0.0.1:{port}/{path}"}
    return entries


def test_no_one_sees_anothers_state_also_after_a_reload_or_restart(remote, tmp_path, request):
    entries = {"stdio": STDIO, **remote}
    everyone = list(itertools.product("ab", (None, 1, "1", True, "null", [1], "x" * 300)))

    def config(**more):
        return {"auth": KEYS, "plugins": [{"name": n, **e, **more} for n, e in entries.items()]}

    def start():
        gateway = Gateway(tmp_path, config(), key="a" * 20)
        request.addfinalizer(gateway.stop)
        return gateway

    def expect(gateway, method, name_of):
        for plugin in entries:
            gateway.wait_for(plugin)
            for who in everyone:
                answer = ask(gateway, plugin, method, *who, name=repr(who)).json()
                assert answer.get("result") == name_of(who), (plugin, who, answer)

    def log_in_afresh(gateway):
        expect(gateway, "whoami", lambda who: "nobody")
        expect(gateway, "login", repr)
        expect(gateway, "whoami", repr)

    gateway = start()
    log_in_afresh(gateway)
    assert gateway.reload(config(timeout_ms=20_000)).status_code == 200
    expect(gateway, "whoami", repr)
    assert gateway.reload(config(max_sessions=15)).status_code == 200
    log_in_afresh(gateway)
    assert gateway.stop() == 0
    assert not running(tmp_path)
    everyone.reverse()
    log_in_afresh(start())


@pytest.mark.parametrize("transport", ["stdio", "mcp", "sse"])
async def test_a_shared_session_is_one_for_all(drive, remote, transport):
    up = await drive(**remote.get(transport, STDIO), session="shared")
    await login(up, "ann")
    assert await whoami(up, "bob", "other") == "ann"


async def test_one_user_costs_one_process_whose_list_is_never_shown(drive, tmp_path, caplog):
    up = await drive(**STDIO, health_check=PATIENT)
    await asyncio.gather(login(up, "ann"), whoami(up, "ann"), up.describe())
    async with asyncio.timeout(30):
        while "session: shared" not in caplog.text:
            await up.backend.health()
            await asyncio.sleep(0.01)
    assert (await up.describe()).methods["whoami"].spec.description == "nobody"
    assert len(started(tmp_path)) == 1


async def test_an_idle_process_ends_and_its_user_is_told_once(drive, tmp_path):
    up = await drive(**STDIO, session_idle_ms=50, health_check=PATIENT)
    await asyncio.gather(login(up, "ann"), whoami(up, "bob"))
    await soon(lambda: not running(tmp_path))
    async with asyncio.timeout(30):
        while not running(tmp_path):  # one is kept ready
            await up.backend.health()
            await asyncio.sleep(0.01)

    async def ask_twice(link):
        first = await up.call("whoami", **user("ann"))
        await asyncio.sleep(0.15)
        return first, await up.call("whoami", **user("ann"))

    told, again = await up.backend._sessions.use(make_call(**user("ann")), ask_twice)
    assert (told.value, told.result_meta) == ("nobody", {RESTARTED_META: True})
    assert "session with this server has ended" in told.content[-1]["text"]
    assert (again.result_meta, len(again.content), len(started(tmp_path))) == (None, 1, 3)
    assert (await up.call("whoami", **user("bob"))).result_meta is None  # he only read


async def test_with_none_idle_the_answer_is_overloaded_and_no_key_takes_all(drive, tmp_path):
    up = await drive(**STDIO, max_sessions=3)

    async def occupy(*who):
        call = asyncio.create_task(up.call("wait", {"file": "go"}, **user(*who)))
        await asyncio.sleep(0)
        return call

    calls = [await occupy(1), await occupy(2)]
    assert (await refusal(whoami(up, 3))).kind == "overloaded"
    calls += [await occupy(1), await occupy(1, "other")]
    failure = await refusal(whoami(up, 1, "third"))
    assert (failure.kind, failure.sent, failure.counts) == ("overloaded", False, False)
    (tmp_path / "go").touch()
    await asyncio.gather(*calls)
    assert await whoami(up, 1, "third") == "nobody"


@pytest.mark.parametrize("transport", ["stdio", "mcp", "sse"])
async def test_a_crowd_in_turn_stays_bounded_and_ousts_only_its_own(
    drive, remote, transport, tmp_path, caplog
):
    up = await drive(**remote.get(transport, STDIO), max_sessions=4)
    await login(up, "ann", "small")
    files_before = psutil.Process().num_fds()
    for number in range(40):
        assert await whoami(up, str(number)) == "nobody"
        await login(up, str(number))
        assert transport != "stdio" or len(running(tmp_path)) <= 4
    assert await whoami(up, "ann", "small") == "ann"
    assert await whoami(up, "39") == "39"
    assert (await up.call("whoami", **user("0"))).result_meta == {RESTARTED_META: True}
    assert caplog.text.count("gives way to another") == 1
    await soon(lambda: psutil.Process().num_fds() <= files_before + 30)


def test_one_users_trouble_is_not_the_others(start_gateway, tmp_path):
    checks = {"interval_ms": 50, "unhealthy_after": 1, **PATIENT}
    entry = {"name": "up", **STDIO, "timeout_ms": 300, "health_check": checks}
    entry["methods"] = {"login": PATIENT, "crash": PATIENT}
    gateway = start_gateway(entry, auth=KEYS, key="a" * 20)
    gateway.wait_for("up")
    (tmp_path / "go").touch()
    for name in ("hangs", "crashes", "well"):
        assert ask(gateway, "up", "login", "a", name, name=name).status_code == 200

    def opens(method, name, **params):
        eventually(lambda: kind(ask(gateway, "up", method, "a", name, **params)) == "circuit_open")

    opens("wait", "hangs", file="never")
    opens("crash", "crashes")
    (tmp_path / "slow").touch()
    slow = [ask(gateway, "up", "wait", "a", "starts slowly", file="go") for _ in range(6)]
    assert any("still starting" in answer.text for answer in slow)
    eventually(
        lambda: ask(gateway, "up", "wait", "a", "well", file="go").json().get("result") == "well"
    )
    assert kind(ask(gateway, "up", "crash", "a", "well")) == "unavailable"  # it was let through
    assert gateway.capability("up")["status"] == "READY"


async def test_a_call_whose_process_is_still_starting_has_not_run(drive, tmp_path):
    up = await drive(**STDIO)
    await login(up, "ann")
    (tmp_path / "slow").touch()
    late = up.call("login", {"name": "bob"}, deadline=time.monotonic() + 0.2, **user("bob"))
    failure = await refusal(late)
    assert (failure.kind, failure.sent, failure.counts) == ("unavailable", False, False)
    (tmp_path / "slow").unlink()
    assert (await whoami(up, "bob"), len(started(tmp_path))) == ("nobody", 2)


async def test_a_link_that_is_held_past_the_end_starts_no_process(drive, tmp_path):
    up = await drive(**STDIO)

    async def connect_late(link):
        await up.backend.close()
        await refusal(link.connect())

    await up.backend._sessions.use(make_call(), connect_late)
    assert not running(tmp_path)


async def test_a_server_that_takes_one_client_gets_advice(drive, serve):
    server = serve(ScriptedMcp(session="only"))
    up = await drive(**server.entry())
    server.answer = lambda seen: Raw(400, b"Server already initialized")
    failure = await refusal(up.call("work"))
    assert ("session: shared" in failure.message, failure.blame) == (True, Blame.PLUGIN)


WITH_PROMPTS = STDIO | {"command": [*STDIO["command"], "--prompts"]}


async def prompts_of(up, name, token=None):
    call = make_call({}, started=time.monotonic(), **user(name))
    method = (await up.backend.describe()).served[mcp_features.PREFIX + mcp_features.PROMPTS]
    reply = await up.backend.call(method, call, up.backend.credentials.with_token(token), 30)
    return [prompt["name"] for prompt in reply.value]


async def test_lists_cost_one_process_in_all_and_no_one_their_session(drive, tmp_path):
    up = await drive(**WITH_PROMPTS, max_sessions=1)
    assert await prompts_of(up, "bob") == ["nobody"]
    await login(up, "ann")
    assert len(started(tmp_path)) == 1
    for name in range(10):
        assert await prompts_of(up, name) == ["nobody"]
    assert (await refusal(prompts_of(up, "bob", token="bob's"))).kind == "overloaded"
    assert await prompts_of(up, "ann") == ["ann"]
    assert len(started(tmp_path)) == 2


async def test_a_list_is_not_read_from_a_process_that_a_user_takes_meanwhile(drive, tmp_path):
    up = await drive(**WITH_PROMPTS)
    (tmp_path / "paged").touch()
    listing = asyncio.create_task(prompts_of(up, "bob"))
    await soon((tmp_path / "listing").exists)
    logging_in = asyncio.create_task(login(up, "ann"))
    await asyncio.sleep(0.05)  # its request is written before the one for the second page
    (tmp_path / "paged").unlink()
    await logging_in
    assert await listing == ["nobody"]


async def test_a_users_hung_process_is_replaced_and_fails_no_check(drive, monkeypatch, tmp_path):
    monkeypatch.setattr(stdio_link, "_HUNG_AFTER_S", 0.1)
    up = await drive(**STDIO, health_check={"timeout_ms": 1000})
    await login(up, "ann")
    await login(up, "bob")
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(up.call("wait", {"file": "never"}, **user("ann")), 0.1)
    async with asyncio.timeout(30):
        while len(running(tmp_path)) > 1:
            await up.backend.health()
            await asyncio.sleep(0.02)
    reply = await up.call("whoami", **user("ann"))
    assert (reply.value, reply.result_meta) == ("nobody", {RESTARTED_META: True})
    assert await whoami(up, "bob") == "bob"


async def test_a_server_with_no_sessions_costs_nothing_and_keeps_no_cookie(drive, serve):
    def set_cookie(message):
        answer = {"jsonrpc": "2.0", "id": message["id"], "result": {"content": []}}
        return Raw(200, answer, {"set-cookie": "login=ann"})

    server = serve(ScriptedMcp(set_cookie))
    up = await drive(**server.entry(), max_sessions=1)
    server.seen.clear()
    await asyncio.gather(*(up.call("work", **user(n)) for n in range(5)))
    await up.call("work", **user("last"))
    assert len(server.seen) == len(server.sent("tools/call")) == 6
    assert not any("cookie" in seen.headers for seen in server.seen)


async def test_a_server_that_begins_to_keep_sessions_gets_no_call_in_a_common_one(drive, serve):
    server = serve(ScriptedMcp())
    up = await drive(**server.entry())
    serials, usual = itertools.count(), server.answer

    def as_legacy(seen):
        if seen.headers.get("mcp-protocol-version") == "2026-07-28":
            error = {"code": -32022, "message": "Unsupported protocol version"}
            return Raw(400, {"jsonrpc": "2.0", "id": None, "error": error})
        server.session = seen.headers.get("mcp-session-id") or f"s{next(serials)}"
        return usual(seen)

    server.answer = as_legacy
    assert not (await refusal(up.call("work", **user("ann")))).sent
    for name in ("ann", "bob", "ann"):
        await up.call("work", **user(name))
    sessions = [seen.headers.get("mcp-session-id") for seen in server.sent("tools/call")]
    assert sessions == [None, "s1", "s2", "s1"]


def test_a_cached_answer_is_only_its_own_users(start_gateway, serve):
    server = serve(ScriptedMcp(lambda message: {"content": [{"type": "text", "text": "ann's"}]}))
    policy = {"idempotent": True, "fallback": [{"cache": {"max_age_s": 600}}]}
    gateway = start_gateway(server.entry(**policy), auth=KEYS, key="a" * 20)
    gateway.wait_for("up")
    ask(gateway, "up", "work", "a", 1)
    server.on_call = lambda message: Raw(503)
    assert ask(gateway, "up", "work", "a", 1).json()["result"] == "ann's"
    for other in (("b", 1), ("a", "1"), ("a", True), ("a", None)):
        assert "ann's" not in ask(gateway, "up", "work", *other).text


def test_a_clients_session_id_opens_nothing_for_another(start_gateway):
    gateway = start_gateway({"name": "up", **STDIO}, auth=KEYS, key="a" * 20)
    gateway.wait_for("up")

    def send(key, method, headers, **params):
        headers = {"authorization": f"Bearer {key * 20}", "accept": "application/json", **headers}
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return gateway.http.post("/mcp", json=message, headers=headers)

    client = {"name": "test", "version": "1"}
    hello = send(
        "a", "initialize", {}, protocolVersion="2025-06-18", capabilities={}, clientInfo=client
    )
    session = {"mcp-session-id": hello.headers["mcp-session-id"]}

    def call(key, name, user_id):
        meta = {"cordis/context": {"user_id": user_id}}
        answer = send(key, "tools/call", session, name=name, arguments={"name": "ann"}, _meta=meta)
        return answer.json()["result"]["content"][0]["text"]

    assert call("a", "up__login", "u") == call("a", "up__whoami", "u") == "ann"
    assert call("b", "up__whoami", "u") == call("a", "up__whoami", "v") == "nobody"


def test_two_token_holders_of_one_name_share_no_client_session():
    request = SimpleNamespace(headers={mcp.SESSION_HEADER: "leaked"})
    sessions = ClientSessions()
    ann, bob = (sessions.of(request, Caller("oidc:app", user=name)) for name in ("ann", "bob"))
    assert ann != bob


@pytest.mark.parametrize("session", [None, "shared", "per_user"])
def test_check_advises_sharing_until_the_operator_has_chosen(tmp_path, session):
    entry = {"name": "memory", **STDIO, "env": {"MEMORY_FILE_PATH": "graph.json"}}
    entry |= {"session": session} if session else {}
    (tmp_path / "harness.yaml").write_text(str({"plugins": [entry]}))
    result = cordis("check", cwd=tmp_path)
    assert result.returncode == 0
    assert ("session: shared" in result.stdout + result.stderr) == (session is None)
