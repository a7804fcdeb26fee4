# ruff: noqa: F811
import asyncio
import dataclasses
import inspect
import pickle
import signal
import sys

import pydantic
import pytest

from cordis_client import AsyncClient, Client, GatewayError
from cordis_runtime.ports import free_port
from tests.support.certificates import Authority
from tests.support.fake_plugin import DROP, Raw
from tests.support.upstreams import Scripted
from tests.support.workshop import APP_KEY, EXACT, wait_for_count, workshop  # noqa: F401

either = pytest.mark.parametrize("kind", [Client, AsyncClient])


async def done(outcome):
    return await outcome if inspect.isawaitable(outcome) else outcome


@dataclasses.dataclass
class Sum:
    sum: int


@either
async def test_calls_and_pipelines(workshop, kind, monkeypatch):
    monkeypatch.setenv("CORDIS_URL", f"127.0.0.1:{workshop.port}/")
    monkeypatch.setenv("CORDIS_API_KEY", f"{APP_KEY}\n")
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    client = kind()
    echoed = await done(client.call("echo", EXACT, traceparent=f"00-{'d' * 32}-{'b' * 16}-01"))
    assert (echoed.value, echoed.status, echoed.trace_id) == (EXACT, "success", "d" * 32)
    ran = await done(client.call("add-twice", {"a": 1, "b": 2}))
    assert (ran.into(Sum), list(ran.nodes)) == (Sum(5), ["first", "second"])
    with pytest.raises(ValueError, match="sum"):
        echoed.into(Sum)
    seen = await done(client.call("toolbox/inspect", context={"tenant": "acme"}))
    assert seen.value["claims"]["tenant"] == "acme"
    stand_in = await done(client.call("odd/down-fits"))
    assert (stand_in.status, stand_in.fallback["strategy"]) == ("fallback", "value")


@either
async def test_errors_carry_what_the_gateway_said(workshop, kind):
    client = kind(workshop.url, APP_KEY)
    with pytest.raises(GatewayError, match="add 'b'") as caught:
        await done(client.call("add", {"a": 1}))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.kind, error.status, error.path) == ("invalid_params", 400, "/b")
    with pytest.raises(GatewayError) as caught:
        await done(client.call("sleep", {"ms": 25_000}, timeout_ms=300))
    assert (caught.value.kind, caught.value.maybe_executed) == ("timeout", True)


class VendorCall(pydantic.BaseModel):
    id: str
    function: dict


@either
async def test_chat_tools(workshop, kind):
    client = kind(workshop.url, APP_KEY)
    assert (await done(client.tools("gemini")))[0]["functionDeclarations"]
    assert await done(client.execute([{"type": "message"}], "responses")) == []
    assert any(tool.get("strict") for tool in await done(client.tools("anthropic", strict=True)))
    call = VendorCall(id="1", function={"name": "toolbox__add", "arguments": '{"a": 1, "b": 2}'})
    assert await done(client.execute([call])) == [
        {"role": "tool", "tool_call_id": "1", "content": '{"sum":3}'}
    ]


@either
@pytest.mark.parametrize(
    ("trouble", "maybe_executed"),
    [("refused", False), ("dropped", True), ("proxy", True), ("redirect", False), ("hang", True)],
)
async def test_with_no_answer_it_says_whether_the_call_may_have_run(
    kind, trouble, maybe_executed, request
):
    answers = {
        "dropped": DROP,
        "proxy": Raw(502, b"<html>"),
        "redirect": Raw(307, b"", {"location": "/b"}),
    }
    server = Scripted(lambda _: answers.get(trouble) or server.hang())
    request.addfinalizer(server.stop)
    url = f"http://127.0.0.1:{free_port()}" if trouble == "refused" else server.url
    with pytest.raises(GatewayError) as caught:
        await done(kind(url, timeout_s=0.5 if trouble == "hang" else None).call("work"))
    assert (caught.value.kind, caught.value.maybe_executed) == ("no_answer", maybe_executed)
    assert len(server.seen) <= 1


async def test_cancelling_reaches_the_plugin(workshop):
    async with AsyncClient(workshop.url, APP_KEY) as client:
        call = asyncio.create_task(client.call("sleep", {"ms": 25_000, "tag": "client"}))
        await asyncio.to_thread(wait_for_count, workshop, "client.started")
        call.cancel()
        await asyncio.to_thread(wait_for_count, workshop, "client.cancelled")


def test_a_private_authority_must_be_named(start_gateway, fake_plugin, tmp_path):
    authority = Authority(tmp_path)
    server = dict(zip(("tls_cert", "tls_key"), authority.issue("gateway"), strict=True))
    gateway = start_gateway(fake_plugin().entry(), server=server, verify=authority.client_context())
    with Client(gateway.url, ca_cert=authority.cert) as client:
        assert client.call("work", {"a": 1}).value == {"a": 1}
    with pytest.raises(GatewayError, match="not trusted"):
        Client(gateway.url).call("work")


def test_ctrl_c_ends_a_program_that_waits_for_a_call(workshop, start_process):
    code = (
        "import signal, cordis_client; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "cordis_client.Client().call('sleep', {'ms': 25_000, 'tag': 'interrupted'})"
    )
    env = {"CORDIS_URL": workshop.url, "CORDIS_API_KEY": APP_KEY}
    program = start_process([sys.executable, "-c", code], env=env)
    wait_for_count(workshop, "interrupted.started")
    program.popen.send_signal(signal.SIGINT)
    wait_for_count(workshop, "interrupted.cancelled")
