"""`ctx.progress`, from a handler to each kind of caller."""

import http.server
import json
import threading

import pytest

from cordis_protocol import sse
from tests.sdk.wire import Plugin, request
from tests.support.gateway import Gateway, kind

SLOW = """
import asyncio
from cordis_sdk import Context, CordisError, CordisPlugin

plugin = CordisPlugin("slow")
go_on, cancelled = asyncio.Event(), []


@plugin.method(idempotent=True)
async def count(ctx: Context, to: int = 2, fail: bool = False, pad: int = 0) -> bool:
    for n in range(1, to + 1):
        await ctx.progress(n, to, f"第{n}步" + "." * pad)
    if fail:
        raise CordisError(409, "No more")
    return ctx.listener is not None


@plugin.method
def in_thread(ctx: Context) -> str:
    ctx.progress(0.5)
    return "done"


@plugin.method
async def large(ctx: Context) -> str:
    await ctx.progress(1)
    return "行\\n" * 2_000_000


@plugin.method
async def hold(ctx: Context) -> None:
    await ctx.progress(1)
    try:
        await asyncio.Event().wait()
    finally:
        cancelled.append(1)


@plugin.method
async def cancellations() -> int:
    return len(cancelled)


plugin.run()
"""
PIPELINE = """\
pipeline_id: twice
nodes:
  - {id: first, capability: slow/count}
  - {id: second, capability: slow/count}
edges:
  - {from: first, to: second}
"""
EVENTS = {"accept": sse.CONTENT_TYPE}
EITHER = {"accept": f"application/json, {sse.CONTENT_TYPE}"}
STEPS = [{"progress": n, "total": 2, "message": f"第{n}步"} for n in (1, 2)]
ANSWER = {"jsonrpc": "2.0", "id": 1, "result": "ok"}


class Scripted(http.server.BaseHTTPRequestHandler):
    """A plugin that streams the events in its params, or knows nothing of streams."""

    def do_GET(self):
        schemas = {"input_schema": {"type": "object"}, "output_schema": {}}
        self.answer(json.dumps({"name": "raw", "protocol": "jsonrpc", "status": "UP", **schemas}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])) or "{}")
        if (events := body.get("params", {}).get("events")) is None:
            return self.answer(json.dumps(ANSWER))
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return self.answer(text.replace("TOKEN", self.headers["cordis-context"]), sse.CONTENT_TYPE)

    def answer(self, text, content_type="application/json"):
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    directory = tmp_path_factory.mktemp("progress")
    (directory / "main.py").write_text(SLOW)
    (directory / "twice.yaml").write_text(PIPELINE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as scripted:
        threading.Thread(target=scripted.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{scripted.server_port}"
        plugins = [
            {"name": "slow", "path": "."},
            {"name": "raw", "endpoint": url, "http_version": "1.1"},
        ]
        started = Gateway(directory, {"plugins": plugins, "pipelines": ["twice.yaml"]})
        yield started
        started.stop()
        scripted.shutdown()


def events_of(response):
    assert response.headers["content-type"] == sse.CONTENT_TYPE
    return [(e.name, json.loads(e.data)) for e in sse.Parser(1 << 30).feed(response.content)]


def test_a_streamed_call_gets_each_report_and_then_its_answer(gateway):
    *reports, (name, last) = events_of(gateway.call("count", headers=EVENTS))
    assert reports == [("progress", step) for step in STEPS]
    assert (name, last["result"], last["meta"]["status"]) == ("result", True, "success")


def test_the_plugin_is_not_asked_for_progress_when_nobody_listens(gateway):
    assert gateway.result("count") is False


def test_a_thread_reports_too(gateway):
    assert events_of(gateway.call("in_thread", headers=EVENTS))[0] == (
        "progress",
        {"progress": 0.5},
    )


def test_an_error_is_the_last_event_or_an_ordinary_answer(gateway):
    name, last = events_of(gateway.call("count", {"fail": True}, headers=EVENTS))[-1]
    assert (name, last["error"]["code"]) == ("error", 409)
    assert gateway.call("count", {"fail": True, "to": 0}, headers=EVENTS).status_code == 422


def test_a_plugin_that_never_streams_still_answers(gateway):
    [(name, last)] = events_of(gateway.call("raw", headers=EVENTS))
    assert (name, last["result"]) == ("result", "ok")
    assert gateway.call("raw", headers=EITHER).json()["result"] == "ok"


def test_a_report_comes_while_the_handler_runs_and_leaving_cancels_it(gateway):
    with gateway.http.stream(
        "POST", "/v1/plugins/call", json={"method": "hold"}, headers=EVENTS
    ) as r:
        assert next(r.iter_lines()) == "event: progress"
    gateway.wait_until(lambda: gateway.result("cancellations") == 1)


def test_a_deadline_ends_the_stream_with_an_error(gateway):
    name, last = events_of(gateway.call("count", {"to": 10**9, "timeout_ms": 500}, headers=EITHER))[
        -1
    ]
    assert (name, last["error"]["data"]["kind"]) == ("error", "timeout")


def test_a_flood_of_reports_ends_with_the_last(gateway):
    *reports, last = events_of(gateway.call("count", {"to": 3000, "pad": 5000}, headers=EVENTS))
    done = [report["progress"] for _, report in reports]
    assert (done, done[-1], last[0]) == (sorted(done), 3000, "result")


def test_a_large_result_follows_its_reports_whole(gateway):
    first, last = events_of(gateway.call("large", headers=EVENTS))
    assert (first[0], last[1]["result"] == "行\n" * 2_000_000) == ("progress", True)


def test_reports_are_checked_and_redacted(gateway):
    sent = [{"progress": "half"}, {"progress": 1, "total": [], "message": "at TOKEN", "status": 1}]
    events = [{"jsonrpc": "2.0", "method": "progress", "params": params} for params in sent]
    *reports, last = events_of(gateway.call("raw", {"events": [*events, ANSWER]}, headers=EVENTS))
    assert reports == [("progress", {"progress": 1, "message": "at [redacted]"})]
    assert last[1]["result"] == "ok"


def test_a_stream_that_ends_with_no_answer_may_have_run(gateway):
    cut = gateway.call("raw", {"events": []}, headers=EVENTS)
    assert (kind(cut), cut.json()["error"]["data"]["maybe_executed"]) == ("unavailable", True)


def test_a_run_tells_of_progress_within_its_nodes(gateway):
    events = events_of(gateway.http.post("/api/v1/pipelines/twice/run", json={}, headers=EVENTS))
    assert [name for name, _ in events] == ["node", "progress", "progress", "node"] * 2 + ["result"]
    own = {"node": "second", "node_progress": 1, "node_total": 2, "message": "second: 第1步"}
    assert events[5][1] == own | {"progress": pytest.approx(1.5, abs=0.01), "total": 2}


def test_the_command_line_reads_past_progress_to_the_result(gateway):
    ran = gateway.cli("run", "twice", "--json")
    assert (ran.returncode, json.loads(ran.stdout)["meta"]["status"]) == (0, "success")


@pytest.mark.parametrize("tool", ["count", "twice"])
async def test_an_mcp_client_hears_it(gateway, tool):
    from mcp import Client

    heard = []

    async def listen(progress, total, message):
        heard.append((progress, message))

    async with Client(f"{gateway.url}/mcp") as client:
        [name] = [t.name for t in (await client.list_tools()).tools if t.name.endswith(tool)]
        assert not (await client.call_tool(name, {}, progress_callback=listen)).is_error
    steps = [message[-3:] for _, message in heard if "步" in message]
    assert steps == ["第1步", "第2步"] * (1 if tool == "count" else 2)


def test_the_wire_form(tmp_path):
    (tmp_path / "main.py").write_text(SLOW)
    with Plugin(tmp_path / "main.py", tmp_path) as plugin:
        streamed = plugin.http.post("/", json=request("count"), headers=EITHER)
        assert [data for _, data in events_of(streamed)] == [
            *({"jsonrpc": "2.0", "method": "progress", "params": step} for step in STEPS),
            {"jsonrpc": "2.0", "id": 1, "result": True},
        ]
        assert plugin.call("count") == {"jsonrpc": "2.0", "id": 1, "result": False}
