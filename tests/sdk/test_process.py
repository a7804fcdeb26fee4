"""A plugin as a process: starting, threads, its own figures, and stopping."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from cordis_runtime.ports import free_port
from cordis_sdk.threads import MAX_THREADS
from tests.sdk.wire import Http2, Plugin, request
from tests.support.processes import ROOT, environment, eventually

WORKER = '''
import asyncio, logging, sys, threading, time

from cordis_sdk import Context, CordisPlugin

plugin = CordisPlugin("worker", version="2.0.0")
blocked, held, release = [], [], threading.Event()


@plugin.method
def block() -> None:
    blocked.append(1)
    release.wait()


@plugin.method
def count(let_go: bool = False) -> int:
    if let_go:
        release.set()
    return len(blocked)


@plugin.method
async def pause() -> str:
    blocked.append(1)
    await asyncio.sleep(0.3)
    return "done"


@plugin.method
def escape(how: str) -> None:
    sys.exit(3) if how == "exit" else next(iter([]))


@plugin.method
def spend(megabytes: int, cpu_s: float) -> None:
    held.append(b"x" * megabytes * 2**20)
    until = time.process_time() + cpu_s
    while time.process_time() < until:
        pass


@plugin.method("worker.look", idempotent=True)
def look(ctx: Context) -> dict:
    """Says what it knows."""
    logging.getLogger(__name__).info("looking")
    modules = sorted({name.partition(".")[0] for name in sys.modules})
    return {"left": ctx.time_left_s, "retries": ctx.retry_count, "modules": modules}


@plugin.error_handler
def explain(code, ctx):
    if code == "BROKEN":
        raise RuntimeError("a private detail")
    return {"TIMEOUT": "请稍后再试"}.get(code)


plugin.run()
'''
FORECAST_YAML = """\
name: weather.forecast
version: 1.0.0
description: 查询天气
input_schema:
  type: object
  required: [city]
  properties:
    city: {type: string, maxLength: 50}
    unit: {type: string, enum: [celsius, fahrenheit], default: celsius}
output_schema:
  type: object
  required: [temperature, timestamp]
  properties:
    temperature: {type: number}
    timestamp: {type: string, format: date-time}
"""
FORECAST_MAIN = """\
from datetime import datetime
from typing import Any, Dict

from cordis_sdk import CordisPlugin, register_method

plugin = CordisPlugin()


@register_method("weather.forecast")
async def forecast(params: Dict[str, Any]) -> Dict[str, Any]:
    degrees = 77 if params.get("unit") == "fahrenheit" else 25
    return {"temperature": degrees, "timestamp": datetime.utcnow().isoformat() + "Z"}


if __name__ == "__main__":
    plugin.run()
"""


def start_worker(directory):
    (directory / "main.py").write_text(WORKER)
    return Plugin(directory / "main.py", directory)


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with start_worker(tmp_path_factory.mktemp("worker")) as started:
        yield started


def test_typed_functions_need_no_file(worker):
    described = worker.http.get("/describe").json()
    look = described["methods"][-1]
    assert (described["name"], described["version"]) == ("worker", "2.0.0")
    assert (look["name"], look["description"]) == ("worker.look", "Says what it knows.")
    assert (look["idempotent"], look["input_schema"]["properties"]) == (True, {})


def test_a_handler_in_a_thread_has_its_context_and_logs_with_the_trace_id(worker):
    headers = {"traceparent": f"00-{'c' * 32}-{'b' * 16}-01"}
    seen = worker.call("worker.look", {"timeout_ms": 50_000, "retry_count": 2}, headers)["result"]
    assert 0 < seen["left"] <= 50
    assert seen["retries"] == 2
    eventually(lambda: worker.lines(message="looking", trace_id="c" * 32, method="worker.look"))


def test_a_serving_plugin_has_not_imported_the_gateway(worker):
    modules = worker.call("worker.look")["result"]["modules"]
    assert "cordis_sdk" in modules
    assert {"cordis_harness", "pydantic", "hypothesis"}.isdisjoint(modules)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("TIMEOUT", "请稍后再试"),
        ("OTHER", "worker could not complete the request."),
        ("BROKEN", "worker could not complete the request."),
    ],
)
def test_the_error_handler_words_an_error_or_leaves_it_to_the_default(worker, code, message):
    response = worker.http.post("/handle_error", params={"error_code": code})
    assert response.json() == {"user_message": message}


@pytest.mark.parametrize("how", ["exit", "stop iteration"])
def test_no_exception_in_a_thread_hangs_the_call_or_ends_the_plugin(worker, how):
    assert worker.call("escape", {"how": how})["error"]["code"] == -32603
    assert worker.call("count")["result"] == 0


def test_health_has_real_figures(worker):
    def metrics():
        return worker.http.get("/health").json()["metrics"]

    before = metrics()
    worker.call("spend", {"megabytes": 50, "cpu_s": 0})
    after = metrics()
    assert 45 < after["mem_rss_mb"] - before["mem_rss_mb"] < 60
    assert 0 < after["mem_free_mb"] < psutil.virtual_memory().total / 2**20
    assert 0 <= after["cpu_free_cores"] <= psutil.cpu_count()
    busy = {"megabytes": 0, "cpu_s": 0.2}
    eventually(lambda: worker.call("spend", busy) and metrics()["cpu_usage_percent"] > 8)
    eventually(lambda: metrics()["cpu_usage_percent"] < 4, interval=0.5)


def test_a_blocked_handler_holds_up_no_other_and_abandoned_calls_never_start(tmp_path):
    with start_worker(tmp_path) as worker, contextlib.closing(Http2(worker.port)) as connection:
        for _ in range(MAX_THREADS):
            connection.start(request("block"))
        eventually(lambda: worker.call("count")["result"] == MAX_THREADS)
        assert worker.call("block", {"timeout_ms": 50})["error"]["code"] == -32091
        worker.call("count", {"let_go": True})
        assert worker.call("block")["result"] is None
        assert worker.call("count")["result"] == MAX_THREADS + 1


def test_sigterm_lets_a_call_finish_and_a_blocked_thread_does_not_prevent_exit(tmp_path):
    with start_worker(tmp_path) as worker, ThreadPoolExecutor() as pool:
        assert worker.call("block", {"timeout_ms": 50})["error"]["code"] == -32091
        paused = pool.submit(worker.call, "pause")
        eventually(lambda: worker.call("count")["result"] == 2)
        worker.popen.terminate()
        assert paused.result()["result"] == "done"
        assert worker.popen.wait(30) == 0


def test_a_plugin_with_typing_dicts_and_its_own_timestamp_works(tmp_path, start_gateway):
    (tmp_path / "plugin.yaml").write_text(FORECAST_YAML)
    (tmp_path / "main.py").write_text(FORECAST_MAIN)
    gateway = start_gateway({"name": "weather-forecast", "path": str(tmp_path)})
    assert gateway.result("weather.forecast", {"city": "Beijing"})["temperature"] == 25


@pytest.mark.parametrize(
    ("change", "env", "words"),
    [
        (("", ""), {"CORDIS_HOST": "0.0.0.0"}, "refusing to listen on 0.0.0.0 with no key"),
        (("", ""), {"CORDIS_PORT": "eighty"}, "CORDIS_PORT must be a number"),
        (("", ""), {"CORDIS_PORT": "80000"}, "CORDIS_PORT must be"),
        (("", ""), {"CORDIS_LOG_LEVEL": "loud"}, "CORDIS_LOG_LEVEL"),
        (("weather.forecast", "weather.forcast"), {}, "did you mean 'weather.forcast'"),
        (("    unit:", "    timeout_ms:"), {}, "plugin.yaml:9: input_schema.properties.timeout_ms"),
    ],
)
def test_a_plugin_that_cannot_start_says_why(tmp_path, change, env, words):
    (tmp_path / "plugin.yaml").write_text(FORECAST_YAML.replace(*change))
    (tmp_path / "main.py").write_text(FORECAST_MAIN)
    ended = subprocess.run(
        [sys.executable, tmp_path / "main.py"],
        env=environment({"CORDIS_PORT": str(free_port()), **env}),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert ended.returncode == 1
    assert words in ended.stderr
    assert "Traceback" not in ended.stderr


def test_by_default_it_listens_on_loopback_only(start_plugin):
    plugin = start_plugin(ROOT / "examples/weather")
    listening = [c for c in psutil.Process(plugin.pid).net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}


def test_a_client_that_never_answers_goaway_does_not_hold_up_the_exit(tmp_path):
    # With this, waiting for the client as for a long answer would take an hour.
    patient = "from cordis_runtime import serving\nserving._LAST_ANSWERS_S = 3600\n"
    (tmp_path / "main.py").write_text(patient + WORKER)
    with (
        Plugin(tmp_path / "main.py", tmp_path) as worker,
        contextlib.closing(Http2(worker.port)) as connection,
    ):
        assert connection.answer(connection.start(request("count")))["result"] == 0
        worker.popen.terminate()
        assert worker.popen.wait(30) == 0
