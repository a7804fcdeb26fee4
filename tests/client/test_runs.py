"""Runs through the Python clients and the command line."""

import asyncio
import contextlib
import json
import os
import pty
import re
import subprocess

import pytest

from cordis_client import AsyncClient, Client, GatewayError
from cordis_runtime.ports import free_port
from tests.support.processes import CORDIS, environment, in_background
from tests.support.runs import Site, decide, node

HOSTILE = "a\x1b[2J\x9b2J\u202e\u2028status      approved"


@pytest.fixture
def site(start_gateway, fake_plugin, tmp_path):
    site = Site(start_gateway, fake_plugin, tmp_path, None)
    site.set("writer", approval="has($.params.amount)")
    paying = node("b", after="a")
    paying["input_mapping"]["amount"] = 5
    site.pipeline("pay", [node("a", "reader"), paying])
    return site


def key(who):
    return f"{who}-key-of-the-tests"


class Blocking:
    """An AsyncClient whose methods are awaited here."""

    def __init__(self, runner, *arguments):
        self._runner, self._client = runner, AsyncClient(*arguments)

    def __getattr__(self, name):
        return lambda *given, **named: self._runner.run(
            getattr(self._client, name)(*given, **named)
        )


def error_of(method, *arguments, **options):
    with pytest.raises(GatewayError) as raised:
        method(*arguments, **options)
    return raised.value


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_the_client(site, kind):
    url = site.start().url
    with asyncio.Runner() as runner:
        app, ann = (
            Client(url, key(who)) if kind == "sync" else Blocking(runner, url, key(who))
            for who in ("app", "ann")
        )
        site.hold("slow")
        run = app.start("writer", {"tag": "slow"})
        assert error_of(app.wait, run.id, 0.1).run_id == run.id
        site.release("slow")
        assert app.wait(run.id).value == {"tag": "slow"}

        first, again = (app.call("writer", {"tag": "k"}, idempotency_key=' "k" ') for _ in "12")
        assert (first.replayed, again.replayed, again.run_id) == (False, True, first.run_id)
        assert error_of(app.call, "writer", idempotency_key=' "k" ').kind == "idempotency_conflict"
        with pytest.raises(ValueError, match="idempotency key"):
            app.call("writer", idempotency_key="")

        function = {"name": "writer__write", "arguments": '{"tag": "chat"}'}
        for _ in "12":
            app.execute(
                [{"id": "1", "type": "function", "function": function}], idempotency_key="c"
            )

        asked = [error_of(app.call, "writer", {"tag": tag, "amount": 1}) for tag in "arc"]
        assert {(error.kind, error.maybe_executed) for error in asked} == {("waiting", False)}
        approved, rejected, cancelled = ids = [error.run_id for error in asked]
        assert [run.id for run in ann.list_runs("waiting")] == ids[::-1]
        shown = ann.get_run(approved).approval
        assert shown["calls"][0]["params"] == {"tag": "a", "amount": 1}
        assert error_of(app.approve, approved).kind == "forbidden"
        assert error_of(ann.approve, approved, approval_id="other").status == 409
        ann.approve(approved, approval_id=shown["id"])
        ann.reject(rejected, reason="too much")
        assert app.cancel(cancelled).status == "cancelled"
        assert app.wait(approved).value["tag"] == "a"
        assert "too much" in error_of(app.wait, rejected).message
        assert error_of(app.wait, cancelled).kind == "cancelled"
        assert {error_of(app.wait, id).kind for id in ("", "..", "a/b")} == {"not_found"}
    assert site.tags == ["a", "chat", "k", "slow"]


def test_a_wait_outlasts_the_gateway(site):
    site.config["server"] = {"port": free_port()}
    gateway = site.start()
    app = Client(gateway.url, key("app"))
    site.hold("slow")
    waiting = in_background(app.wait, app.start("reader", {"tag": "slow"}).id)
    site.wait_for("slow")
    gateway.kill()
    site.release("slow")
    site.start()
    assert waiting.result(45).value == {"tag": "slow"}


def test_the_commands(site, start_process):
    gateway = site.start()

    def cordis(*arguments, who="app"):
        return gateway.cli(*arguments, env={"CORDIS_API_KEY": key(who)})

    paying = cordis("run", "pay", "--detach").stdout.strip()
    hostile = cordis("call", "writer", f"tag={HOSTILE}", "amount:=2", "-d", "--json")
    hostile = json.loads(hostile.stdout)["run"]["id"]
    assert re.search(f"{paying} +waiting +pay +app", cordis("runs", "list").stdout)
    shown = cordis("runs", "show", hostile, who="ann").stderr
    assert shown.replace("\n", "").isprintable()
    assert json.loads(shown[shown.index("{") :])["tag"] == HOSTILE
    assert cordis("runs", "approve", paying).returncode == 1
    assert '"amount": 5' in cordis("runs", "approve", paying, who="ann").stderr
    assert json.loads(cordis("runs", "show", paying, "--wait").stdout)["amount"] == 5
    assert "already succeeded" in cordis("runs", "cancel", paying).stderr
    cordis("runs", "reject", hostile, "--reason", HOSTILE, who="ann")
    ended = cordis("runs", "show", hostile)
    assert ended.returncode == 1 and ended.stderr.replace("\n", "").isprintable()
    assert "\nstatus      approved" not in ended.stderr

    env = {"CORDIS_API_KEY": key("app"), "CORDIS_URL": gateway.url}
    for command in (["run", "pay"], ["call", "writer", "tag=c", "amount:=5"]):
        plain = start_process([*CORDIS, *command], env=env)
        told = plain.wait_until(lambda p=plain: re.search(r"runs approve (\w+)", p.output))
        decide(gateway, told[1])
        assert plain.popen.wait(30) == 0 and '"amount": 5' in plain.output

    repeats = [cordis("call", "writer", "tag=k", "--idempotency-key", "k") for _ in "12"]
    assert "first answer" in repeats[1].stderr and repeats[0].stdout == repeats[1].stdout
    assert site.tags == ["a", "a", "b", "b", "c", "k"]


def test_a_terminal_is_asked_before_an_approval_and_obeys_no_result(site):
    gateway = site.start()

    def on_terminal(typed, who, *arguments):
        own, theirs = pty.openpty()
        env = environment({"CORDIS_API_KEY": key(who), "CORDIS_URL": gateway.url})
        os.write(own, typed)
        subprocess.run([*CORDIS, *arguments], stdin=theirs, stdout=theirs, env=env, timeout=60)
        os.close(theirs)
        with contextlib.closing(os.fdopen(own, "rb", 0)) as terminal:
            return terminal.read(4096).decode()

    run = Client(gateway.url, key("app")).start("writer", {"tag": HOSTILE, "amount": 1})
    assert "approved" not in on_terminal(b"n\n", "ann", "runs", "approve", run.id)
    assert site.tags == []
    assert "approved" in on_terminal(b"y\n", "ann", "runs", "approve", run.id)
    assert json.dumps(HOSTILE) in on_terminal(b"", "app", "runs", "show", run.id, "--wait")
