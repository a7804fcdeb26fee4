"""Plugins that the gateway runs."""

import os
import signal

import psutil
import pytest

from tests.support.gateway import TOOLBOX, kind
from tests.support.processes import eventually

STUBBORN = """
import signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.Popen([sys.executable, "-c", "import time; print('grandchild is up'); time.sleep(120)"])
time.sleep(120)
"""


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def script(tmp_path, text):
    (tmp_path / "main.py").write_text(text)
    return {"name": "own", "path": "."}


def test_a_plugin_that_dies_is_started_again(start_gateway):
    gateway = start_gateway(TOOLBOX)
    first = gateway.result("inspect")["pid"]
    os.kill(first, signal.SIGKILL)
    eventually(lambda: gateway.call("inspect").json().get("result", {}).get("pid", first) != first)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_behind(start_gateway, tmp_path, ending):
    gateway = start_gateway(TOOLBOX, script(tmp_path, STUBBORN), ready=False)
    gateway.wait_until(lambda: "grandchild is up" in gateway.output)
    family = psutil.Process(gateway.pid).children(recursive=True)
    assert len(family) >= 3
    gateway.popen.send_signal(ending)
    eventually(lambda: not any(map(alive, family)))


def test_a_crashing_plugin_backs_off_and_its_output_is_logged(start_gateway, tmp_path):
    crash = "import os; print('key', os.environ['CORDIS_JWT_SECRET']); raise SystemExit(3)"
    gateway = start_gateway(script(tmp_path, crash))
    response = gateway.call(plugin="own")
    assert (kind(response), "status 3" in response.text) == ("unavailable", True)
    gateway.wait_until(lambda: "again in 0.4 s" in gateway.output)
    said = [line["message"] for line in gateway.log_lines() if line.get("plugin") == "own"]
    assert said[0] == "key [redacted]"
    assert [text[-5:] for text in said if "again" in text][:3] == ["0.1 s", "0.2 s", "0.4 s"]


def test_secrets_are_kept_from_the_log_however_a_plugin_prints_them(start_gateway, tmp_path):
    env = {
        "API_TOKEN": 'quoted"marker-é',
        "SIGNING_KEY": "marker-line-1\nmarker-line-2",
        "DATABASE": "postgres://user:marker-3@db/x",
    }
    prints = f"""import json, os
for name in {list(env)}:
    print(os.environ[name])
    print(json.dumps({{"message": os.environ[name]}}))
print("all said")
"""
    gateway = start_gateway(script(tmp_path, prints) | {"env": env})
    gateway.wait_until(lambda: "all said" in gateway.output)
    assert "postgres://user:[redacted]@db/x" in gateway.output
    assert "marker" not in gateway.output


def test_a_child_gets_its_own_secret_and_none_of_the_gateways(start_gateway):
    entry = {**TOOLBOX, "env": {"GIVEN": "${MEANT}"}, "headers": {"x-upstream": "${OTHER}"}}
    env = {
        "MEANT": "meant",
        "OTHER": "marker",
        "OPENAI_API_KEY": "marker",
        "CORDIS_X": "marker",
        "DATABASE_URL": "postgres://user:marker@db/x",
        "ALL_PROXY": "http://user:marker@127.0.0.1:9",
        "NO_PROXY": "127.0.0.1",
    }
    env |= dict.fromkeys(("DB_PASS", "MYSQL_PWD", "GITHUB_PAT", "SENTRY_DSN"), "marker")
    gateway = start_gateway(entry, env=env)
    theirs = gateway.result("inspect")["env"]
    assert "marker" not in str(theirs)
    assert (theirs["GIVEN"], theirs["ALL_PROXY"]) == ("meant", "http://127.0.0.1:9")
    assert theirs["CORDIS_JWT_SECRET"] == gateway.cli("secret", "toolbox").stdout.strip()
