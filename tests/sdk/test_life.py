"""A plugin's life: its lifespan, `serve`, its own health check, and the test client."""

import asyncio
import contextlib
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from cordis_runtime.ports import free_port
from cordis_sdk import Context, CordisError, CordisPlugin, health
from cordis_sdk.testing import PluginClient
from tests.sdk.wire import Plugin, request
from tests.support.processes import listens

NOTES = """
import asyncio, os
from contextlib import asynccontextmanager
from pathlib import Path

import aiosqlite

from cordis_sdk import Context, CordisPlugin

HERE = Path(__file__).parent


@asynccontextmanager
async def lifespan(plugin):
    async with aiosqlite.connect(HERE / "notes.db") as db:
        await db.execute("create table if not exists notes (text)")
        print("opened", flush=True)
        await asyncio.sleep(float(os.environ.get("LOAD_S", 0)))
        yield {"db": db}
        await db.commit()


plugin = CordisPlugin("notes", lifespan=lifespan)


@plugin.method
async def add(text: str, ctx: Context, after_s: float = 0) -> None:
    print("adding", flush=True)
    await asyncio.sleep(after_s)
    await ctx.state.db.execute("insert into notes values (?)", [text])


@plugin.health_check
async def check(state):
    await state.db.execute("select 1")
    return {"status": "DOWN" if (HERE / "down").exists() else "UP", "metrics": {"gpu_percent": 40}}


"""


def write(directory, ending="plugin.run()"):
    (directory / "main.py").write_text(NOTES + ending)
    return directory / "main.py"


@pytest.mark.parametrize("ending", ["plugin.run()", "asyncio.run(plugin.serve())"])
def test_a_connection_is_open_before_the_first_call_and_until_the_last(tmp_path, ending):
    with Plugin(write(tmp_path, ending), tmp_path) as plugin, ThreadPoolExecutor() as pool:
        assert "opened" in plugin.output
        plugin.wait_until(lambda: plugin.http.get("/health").json()["metrics"].get("gpu_percent"))
        last = pool.submit(plugin.call, "add", {"text": "last", "after_s": 0.3})
        plugin.wait_until(lambda: "adding" in plugin.output)
        plugin.popen.terminate()
        assert last.result()["result"] is None
        assert plugin.popen.wait(30) == 0
        assert "Traceback" not in plugin.output
    with contextlib.closing(sqlite3.connect(tmp_path / "notes.db")) as db:
        assert db.execute("select text from notes").fetchall() == [("last",)]


def test_a_slow_start_takes_no_calls_and_can_be_stopped(tmp_path, start_process):
    port = free_port()
    env = {"LOAD_S": "600", "CORDIS_PORT": str(port)}
    plugin = start_process([sys.executable, write(tmp_path)], env=env)
    plugin.wait_until(lambda: "opened" in plugin.output)
    assert not listens(port)
    plugin.popen.terminate()
    assert plugin.popen.wait(30) == 0


def test_a_lifespan_that_fails_ends_the_process_with_its_error(tmp_path, start_process):
    env = {"LOAD_S": "soon", "CORDIS_PORT": "0"}
    plugin = start_process([sys.executable, write(tmp_path)], env=env)
    assert plugin.popen.wait(60) == 1
    assert "could not convert string to float" in plugin.output


def test_a_thread_that_keeps_a_stopped_plugin_alive_is_named(tmp_path):
    ending = "import threading\nthreading.Thread(None, threading.Event().wait, 'pool').start()\n"
    with Plugin(write(tmp_path, ending + "plugin.run()"), tmp_path) as plugin:
        plugin.popen.terminate()
        plugin.wait_until(lambda: "keep its process alive: pool" in plugin.output)
        plugin.popen.kill()


def test_the_gateway_follows_the_plugins_own_verdict(tmp_path, start_gateway):
    write(tmp_path)
    checks = {"interval_ms": 100}
    gateway = start_gateway({"name": "notes", "path": str(tmp_path), "health_check": checks})
    gateway.wait_for("notes")
    (tmp_path / "down").touch()
    gateway.wait_for("notes", "UNHEALTHY")
    (tmp_path / "down").unlink()
    gateway.wait_for("notes")
    assert gateway.result("add", {"text": "a"}) is None


def counter(events):
    async def lifespan():
        events.append("opened")
        yield [7]
        events.append("closed")

    plugin = CordisPlugin("counter", lifespan=lifespan)

    @plugin.method
    async def share(among: int, ctx: Context, wait_s: float = 0) -> list:
        await ctx.progress(1, 2, "sharing")
        await asyncio.sleep(wait_s)
        return [ctx.state[0] // among, ctx.claims]

    return plugin


@pytest.mark.parametrize("how", ["stop", "cancel"])
async def test_it_serves_beside_other_work_and_leaves_the_signals_as_they_were(how):
    events, port, stop = [], free_port(), asyncio.Event()
    before = signal.getsignal(signal.SIGINT)
    serving = asyncio.create_task(
        counter(events).serve(port=port, stop=stop if how == "stop" else None)
    )
    while not (listens(port) or serving.done()):
        await asyncio.sleep(0.01)
    async with httpx.AsyncClient(trust_env=False) as http:
        answer = await http.post(f"http://127.0.0.1:{port}", json=request("share", {"among": 1}))
    assert answer.json()["result"] == [7, {}]
    stop.set() if how == "stop" else serving.cancel()
    await asyncio.wait([serving])
    assert (events, serving.cancelled()) == (["opened", "closed"], how == "cancel")
    assert (listens(port), signal.getsignal(signal.SIGINT)) == (False, before)


async def test_run_in_async_code_points_to_serve():
    with pytest.raises(TypeError, match=r"await plugin.serve\(\)"):
        counter([]).run()


async def test_a_handler_gets_the_idempotency_key():
    plugin = CordisPlugin("keys")

    @plugin.method
    def key(ctx: Context) -> str | None:
        return ctx.idempotency_key

    async with PluginClient(plugin) as client:
        assert await client.call("key") is None
        assert await client.call("key", idempotency_key="k") == "k"


async def test_the_test_client_keeps_the_contract_and_the_lifespan():
    events, reports = [], []
    async with PluginClient(counter(events)) as client:
        given = {"claims": {"caller": "me"}, "on_progress": reports.append}
        assert await client.call("share", {"among": 2}, **given) == [3, {"caller": "me"}]
        assert reports == [{"progress": 1, "total": 2, "message": "sharing"}]
        with pytest.raises(CordisError, match="Invalid params: /among"):
            await client.call("share", {"among": "2"})
        with pytest.raises(CordisError, match="did you mean 'share'"):
            await client.call("shared")
        with pytest.raises(CordisError, match="Deadline exceeded"):
            await client.call("share", {"among": 1, "wait_s": 600}, timeout_ms=10)
        with pytest.raises(CordisError, match="Internal error") as raised:
            await client.call("share", {"among": 0})
        assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert events == ["opened", "closed"]


@pytest.mark.parametrize(
    ("check", "status", "logged"),
    [
        (lambda: None, "UP", ""),
        (lambda: True, "UP", ""),
        (lambda: False, "DOWN", "says DOWN"),
        (lambda: {"metrics": {"gpu_mem_mb": 9}}, "UP", ""),
        (lambda: {"state": "DOWN"}, "DOWN", "a health check must return"),
        (lambda: int("a password"), "DOWN", "raised ValueError"),
    ],
)
async def test_what_a_health_check_may_say(check, status, logged, caplog, monkeypatch):
    monkeypatch.setattr(health, "_WAIT_S", 60)
    plugin = counter([])
    plugin.health_check(check)
    async with PluginClient(plugin) as client:
        await client.health()
        report = await client.health()
    assert (report["status"], "password" in str(report)) == (status, False)
    assert report["metrics"]["mem_rss_mb"] > 0
    assert (logged in caplog.text, len(caplog.records)) == (True, int(bool(logged)))


async def test_a_slow_check_runs_once_and_the_last_verdict_stands_meanwhile(monkeypatch):
    monkeypatch.setattr(health, "_WAIT_S", 0.01)
    plugin, verdicts, runs = counter([]), asyncio.Queue(), []

    @plugin.health_check
    async def check():
        runs.append(1)
        return await verdicts.get()

    async with PluginClient(plugin) as client:
        assert (await client.health())["status"] == "DOWN"
        verdicts.put_nowait(True)
        assert [(await client.health())["status"] for _ in range(3)] == ["UP"] * 3
        assert len(runs) == 2
