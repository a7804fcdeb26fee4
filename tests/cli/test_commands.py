"""`call`, `plugins`, `check` and the entry points."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest

from cordis_harness.cli.main import COMMANDS
from cordis_runtime.ports import free_port
from tests.support.fake_plugin import Raw
from tests.support.gateway import TOOLBOX
from tests.support.processes import ROOT, cordis


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    done = cordis(command, "--help")
    assert (done.returncode, f"cordis {command}" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("script", "says"),
    [("harness-core", "cordis serve"), ("harnessctl", "plugins"), ("cordis-test", "--plugin-dir")],
)
def test_the_other_entry_points(script, says):
    assert says in subprocess.check_output(
        [Path(sys.executable).with_name(script), "--help"], text=True
    )


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["call", "ech\udcff"], "not UTF-8"),
        (["call", "echo", "-p", '{"a": "\udcff"}'], "not UTF-8"),
        (["run", "\udcff"], "not UTF-8"),
        (["audit", "query", "--user", "\udcff"], "not UTF-8"),
        (["call", "echo", "a=@~no-such-user/file"], "cannot be read"),
        (["call", "echo", 'a"b=1'], "name:=JSON"),
    ],
)
def test_an_argument_that_cannot_be_used_is_refused_in_a_line(toolbox_gateway, arguments, says):
    done = toolbox_gateway.cli(*arguments)
    assert (done.returncode, says in done.stderr, done.stderr.count("\n")) == (1, True, 1)


def test_a_name_arrives_as_it_was_typed(toolbox_gateway):
    done = toolbox_gateway.cli("call", "echo", "first name=Ada", "km/h=5", "50%;#=x", 'a"b:=1')
    assert json.loads(done.stdout) == {"first name": "Ada", "km/h": "5", "50%;#": "x", 'a"b': 1}


def test_a_call_that_is_refused_unread_prints_only_the_refusal(toolbox_gateway):
    for _ in range(5):
        done = toolbox_gateway.cli("call", "echo", "a=1", env={"CORDIS_API_KEY": "wrong"})
        assert done.stderr == "error (unauthenticated): The key is not known\n"


def test_the_admin_key_is_read_as_the_gateway_reads_it(start_gateway):
    gateway = start_gateway()
    file = gateway.data_dir / "admin.key"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().strip() + b"\r\n")
    assert gateway.cli("plugins", "reload").returncode == 0
    file.write_bytes(b"\xff\xfe")
    assert gateway.cli("plugins", "list").stderr.startswith("error: admin.key")


def test_arguments_are_typed_by_the_contract(toolbox_gateway, tmp_path):
    assert json.loads(toolbox_gateway.cli("call", "toolbox", "add", "a=1", "b=2").stdout) == {
        "sum": 3
    }
    (tmp_path / "clip").write_bytes(b"\x00\xff")
    arguments = [
        "zip=007",
        "n:=[1]",
        f"audio=@{tmp_path}/clip",
        "at=@@home",
        "method=GET",
        "城市=杭州",
        "e=",
    ]
    assert json.loads(toolbox_gateway.cli("call", "echo", *arguments).stdout) == {
        "zip": "007", "n": [1], "audio": base64.b64encode(b"\x00\xff").decode(),
        "at": "@home", "method": "GET", "城市": "杭州", "e": "",
    }  # fmt: skip


def test_a_params_file_as_people_save_it(toolbox_gateway, tmp_path):
    file = tmp_path / "params.json"
    file.write_bytes('{\r\n\t"城市" :  "杭州"\r\n}\r\n'.encode("utf-8-sig"))
    assert json.loads(toolbox_gateway.cli("call", "echo", "--params", file).stdout) == {
        "城市": "杭州"
    }
    for data, cause in (('{"城市": "杭州"}'.encode("gbk"), "UTF-8"), (b'{"a": 1,\n}', "line 2")):
        file.write_bytes(data)
        done = toolbox_gateway.cli("call", "echo", "--params", file)
        assert (done.returncode, "params.json" in done.stderr, cause in done.stderr) == (
            1,
            True,
            True,
        )


def test_an_error_exits_1_with_its_suggestion_and_no_escape_codes(toolbox_gateway):
    done = toolbox_gateway.cli("call", "add", "a=1")
    assert (done.returncode, done.stdout, "add 'b'" in done.stderr) == (1, "", True)
    done = toolbox_gateway.cli("call", "fail", "code=1", "message=\x1b[2J")
    assert ("\x1b" in done.stderr, "[2J" in done.stderr) == (False, True)
    assert (
        json.loads(toolbox_gateway.cli("call", "nothing", "--json").stdout)["error"]["code"]
        == -32601
    )


def test_no_gateway_is_a_clear_message():
    done = cordis("plugins", "list", "--url", f"http://127.0.0.1:{free_port()}")
    assert (done.returncode, "no gateway answers" in done.stderr) == (1, True)


def test_a_config_with_any_port_does_not_locate_a_gateway(tmp_path):
    (tmp_path / "harness.yaml").write_text("server: {port: 0}")
    done = cordis("plugins", "list", cwd=tmp_path)
    assert (done.returncode, "`server.port` is 0" in done.stderr) == (1, True)


def test_the_cli_finds_the_port_and_the_admin_key_through_the_config(start_gateway):
    gateway = start_gateway(TOOLBOX, server={"port": free_port()})
    listing = cordis("plugins", "list", cwd=gateway.directory).stdout
    assert listing.splitlines()[1].split()[:4] == ["toolbox", "READY", "1/1", "echo,"]
    assert cordis("plugins", "reload", cwd=gateway.directory).returncode == 0
    gateway.write_config("plugins: 5")
    refused = gateway.cli("plugins", "reload")
    assert (refused.returncode, "harness.yaml:1" in refused.stderr) == (1, True)


def check(tmp_path, *plugins):
    (tmp_path / "harness.yaml").write_text(json.dumps({"plugins": plugins}, indent=1))
    done = cordis("check", cwd=tmp_path)
    assert not (tmp_path / ".cordis").exists()
    return done.returncode, done.stdout


def test_check_passes_with_notes(tmp_path, fake_plugin):
    writer = fake_plugin(input_schema={"type": "object", "requierd": ["a"]})
    down = {"name": "down", "endpoint": f"http://127.0.0.1:{free_port()}"}
    weather = {"name": "weather", "path": str(ROOT / "examples/weather")}
    status, output = check(tmp_path, writer.entry(retry_count=3), down, weather)
    assert status == 0
    assert all(
        note in output for note in ("down is down", "not idempotent", "did you mean 'required'")
    )
    assert "weather" not in output


def test_check_fails_on_a_bad_contract_from_a_file_or_from_a_plugin(tmp_path, fake_plugin):
    rubbish = fake_plugin()
    rubbish.describe = Raw(200, {"name": "work"})
    status, output = check(tmp_path, rubbish.entry())
    assert (status, "is rejected" in output) == (1, True)
    (tmp_path / "main.py").touch()
    (tmp_path / "plugin.yaml").write_text("name: a\ninput_shema: {}")
    status, output = check(tmp_path, {"name": "own", "path": "."})
    assert (status, "plugin.yaml:2" in output) == (1, True)


def test_a_gateway_loads_no_library_of_the_other_commands(start_gateway):
    gateway = start_gateway({}, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in gateway.output.splitlines()}
    assert imported & {"granian", "typer", "pydantic", "rich"} == {"granian"}
