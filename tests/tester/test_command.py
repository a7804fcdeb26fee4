"""`cordis test` as a person runs it."""

import re
import shlex
import ssl
from xml.etree import ElementTree

import pytest
import trustme

from cordis_runtime.ports import free_port
from tests.support.processes import ROOT, cordis, needs, needs_module
from tests.tester.plugins import NODE, write_plugin

# The meeting example needs models, and has tests of its own.
EXAMPLES = sorted(
    {file.parent for file in (ROOT / "examples").rglob("main.*") if "meeting" not in file.parts}
)


@pytest.mark.parametrize("directory", EXAMPLES, ids=lambda path: path.name)
def test_every_example_passes(directory):
    is_node = (directory / NODE[1]).exists()
    if is_node:
        needs("node")
    if "cv2" in next(directory.glob("main.*")).read_text():
        needs_module("cv2")
    tested = cordis("test", *(["--command", shlex.join(NODE)] if is_node else []), cwd=directory)
    assert tested.returncode == 0, tested.stdout + tested.stderr
    # One example serves nobody but the gateway itself.
    assert all("gave a result" in line for line in re.findall("WARN.*", tested.stdout))
    assert not (directory / ".hypothesis").exists()


def test_the_node_example_passes_by_url_and_serves_a_gateway(start_process, start_gateway):
    port, secret = free_port(), "k" * 32
    env = {"CORDIS_PORT": str(port), "CORDIS_JWT_SECRET": secret}
    command = [needs("node"), ROOT / "examples/node-plugin/main.mjs"]
    url = start_process(command, port=port, env=env).url
    tested = cordis("test", "--url", url, env=env)
    assert tested.returncode == 0, tested.stdout + tested.stderr
    assert "PASS  bad tokens are refused" in tested.stdout
    gateway = start_gateway({"name": "words", "endpoint": url, "jwt_secret": secret})
    assert gateway.result("text.words", {"text": "Hello, 杭州!"}) == {"words": ["Hello", "杭州"]}


def test_a_failure_comes_with_its_log_a_command_that_repeats_it_and_junit(tmp_path):
    plugin = tmp_path / "my plugin"
    plugin.mkdir()
    crash = '    assert not any("\\n" in name for name in people), "\\x1b[2J"\n    if not people'
    write_plugin(plugin, "sdk", ("    if not people", crash))
    tested = cordis("test", "--plugin-dir", plugin, "--count", 0, "--junit", tmp_path / "out.xml")
    assert tested.returncode == 1
    assert "| AssertionError: \\x1b[2J" in tested.stdout

    [command] = re.findall(r"reproduce: cordis (.*)", tested.stdout)
    again = cordis(*shlex.split(command))
    assert again.returncode == 1
    assert "FAIL  share handles the given params" in again.stdout
    write_plugin(plugin, "sdk")
    assert cordis(*shlex.split(command)).returncode == 0

    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    lines = re.findall(r"^(?:PASS|FAIL|WARN|SKIP)  ", tested.stdout, re.MULTILINE)
    assert (suite.get("tests"), suite.get("failures")) == (str(len(lines)), "1")
    assert command in suite.find("testcase/failure").text


def test_a_protocol_failure_is_repeated_by_its_name(tmp_path):
    write_plugin(tmp_path, "node", ("id = message?.id ?? null", "id = 1"))
    tested = cordis("test", "--command", shlex.join(NODE), "--count", 0, cwd=tmp_path)
    [command] = re.findall(r"reproduce: cordis (.*)", tested.stdout)
    again = cordis(*shlex.split(command), cwd=tmp_path)
    assert re.findall("FAIL.*", again.stdout) == ["FAIL  answers carry the request's id"]


def test_https_needs_its_authority_and_a_secret_in_the_url_is_not_printed(fake_plugin, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    options = ("--url", fake_plugin(tls=tls).url + "?key=marker", "--only", "/health says")
    untrusted = cordis("test", *options).stdout
    assert "Name its authority with --ca-cert" in untrusted
    assert "marker" not in untrusted
    assert cordis("test", *options, "--ca-cert", tmp_path / "ca.pem").returncode == 0


def test_secrets_reach_the_plugin_only_by_name_and_are_never_printed(tmp_path):
    write_plugin(tmp_path, "sdk", ("plugin.run()", "exit(os.environ['MY_API_KEY'])"))
    env = {"MY_API_KEY": "marker-of-a-secret"}
    assert "withheld; pass --env MY_API_KEY" in cordis("test", tmp_path, env=env).stdout
    passed_on = cordis("test", tmp_path, "--env", "MY_API_KEY", env=env).stdout
    assert "| [redacted]" in passed_on
    assert "marker" not in passed_on


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "there is no main.py"),
        (["nowhere"], "there is no nowhere"),
        (["--url", "ftp://127.0.0.1"], "--url: an endpoint is a URL"),
        (["--command", "'open"], "no closing quotation"),
        (["--command", "./absent"], "./absent could not be started"),
        ([ROOT / "examples/weather", "--method", "weather.forcast"], "did you mean"),
    ],
)
def test_bad_arguments_are_explained(tmp_path, arguments, words):
    tested = cordis("test", *arguments, cwd=tmp_path)
    assert tested.returncode == 1
    assert words in tested.stdout + tested.stderr
    assert "Traceback" not in tested.stderr
