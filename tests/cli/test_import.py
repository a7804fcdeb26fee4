"""`cordis import`, judged by what the gateway's own loader makes of its output."""

import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from cordis_harness.cli.commands.import_servers import import_servers
from cordis_harness.cli.common import as_app
from cordis_harness.config.harness import ConfigFile
from cordis_protocol.findings import ConfigError
from tests.support.processes import cordis
from tests.support.upstreams import PEERS


class Imported:
    def __init__(self, directory, source, name="mcp.json"):
        file, secrets = directory / name, directory / "secrets.env"
        file.parent.mkdir(exist_ok=True)
        secrets.unlink(missing_ok=True)
        text = json.dumps(source) if isinstance(source, dict) else source
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        arguments = [str(file), "--env-file", str(secrets)]
        result = CliRunner().invoke(as_app(import_servers), arguments, catch_exceptions=False)
        self.yaml, self.notes, self.directory = result.stdout, result.stderr, directory
        (directory / "harness.yaml").write_bytes(result.stdout_bytes)

    def plugins(self, **env):
        shown = subprocess.check_output(
            ["/bin/sh", "-c", ". ./secrets.env; /usr/bin/env -0"], cwd=self.directory, env=env
        )
        environ = dict(pair.split("=", 1) for pair in shown.decode().split("\0") if pair)
        loaded = ConfigFile(self.directory / "harness.yaml", environ).settings.plugins
        return {plugin.name: plugin for plugin in loaded}


def test_an_imported_server_can_be_called(tmp_path, start_gateway):
    server = {"command": sys.executable, "args": [str(PEERS / "line_server.py"), "legacy"]}
    (tmp_path / "client.json").write_text(json.dumps({"mcpServers": {"My Tools": server}}))
    imported = cordis("import", tmp_path / "client.json")
    gateway = start_gateway(imported.stdout + "server: {port: 0}\n")
    assert gateway.result("repeat", {"json": '"hi"'}, plugin="My-Tools") == "hi"


def test_secrets_become_variables_that_give_the_same_settings(tmp_path):
    arguments = [
        *("-y", "@scope/server-name@2026.8.31", "/srv/files", "--port", "8080"),
        *("--api-key", "hidden1", "--token=hidden2", "-e", "DB_PASSWORD=hidden3"),
        *("postgresql://me:hidden4@127.0.0.1/db", "--header", "Authorization: Bearer hidden5"),
        *('{"apiKey": "hidden6"}', "hidden7a1b2c3d4e5f6a7b8c9d"),
    ]
    env = {"API_KEY": "it's $hidden8\n", "GH": "ghp_hidden9abc", "LOG_LEVEL": "debug"}
    url, headers = "http://127.0.0.1:1/mcp?api_key=hidden10", {"X-Org": "Bearer hidden11"}
    servers = {
        "a": {"command": "npx", "args": arguments, "env": env},
        "A": {"command": "uvx", "env": {"API_KEY": "hidden12"}},
        "web": {"type": "http", "url": url, "headers": headers},
    }
    imported = Imported(tmp_path, {"mcpServers": servers})
    assert "hidden" not in imported.yaml + imported.notes
    for shown in ("server-name@2026.8.31", "/srv/files", "8080", "debug", "Bearer ${WEB_X_ORG}"):
        assert shown in imported.yaml
    assert (tmp_path / "secrets.env").stat().st_mode & 0o077 == 0
    plugins = imported.plugins()
    assert (plugins["a"].command, plugins["a"].env) == (("npx", *arguments), env)
    assert plugins["A"].env == {"API_KEY": "hidden12"}
    assert (plugins["web"].endpoint, plugins["web"].headers) == (url, headers)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0$")))
def test_any_text_survives(tmp_path, text):
    words = [text, "007", "1.10", "null", "no", "a: b", "#", "${not.ours}", "", "x?y", "- a"]
    server = {"command": "run", "args": words, "env": {"NOTE": text, "EMPTY": ""}}
    plugin = Imported(tmp_path, {"mcpServers": {"s": server}}).plugins()["s"]
    assert (plugin.command, plugin.env) == (("run", *words), server["env"])


SERVER = '{"s": {"command": "run", "args": ["雨", 1.10], "env": {"N": 5}}}'


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("bom.json", f'{{"mcpServers": {SERVER}}}'.encode("utf-8-sig")),
        ("powershell.json", f'{{"mcpServers": {SERVER}}}'.encode("utf-16")),
        ("settings.json", f'// mine\r\n{{"mcp": {{/* x */ "servers": {SERVER},}},}}'),
        ("zed.json", f'{{"context_servers": {SERVER}}}'),
        ("by-project.json", f'{{"projects": {{"/none": {{"mcpServers": {SERVER}}}}}}}'),
        ("bare.json", SERVER),
        ("one-line.json", '{"mcpServers": {"s": {"command": "run 雨 1.10", "env": {"N": "5"}}}}'),
        ("windows.json", SERVER.replace('"run", "args": [', '"cmd", "args": ["/c", "run", ')),
        ("list.json", '{"mcp": {"s": {"command": ["run", "雨", 1.10], "environment": {"N": 5}}}}'),
        ("config.toml", '[mcp_servers.s]\ncommand = "run"\nargs = ["雨", 1.10]\nenv = {N = 5}'),
    ],
)
def test_files_as_clients_keep_them(tmp_path, name, source):
    plugin = Imported(tmp_path, source, name).plugins()["s"]
    assert (plugin.command, plugin.env) == (("run", "雨", "1.10"), {"N": "5"})


def test_an_editors_placeholders(tmp_path):
    (tmp_path / "server.py").touch()
    server = {
        "command": "python",
        "args": ["server.py", "${workspaceFolder}/data", "${userHome}", "Authorization:${OWN}"],
        "env": {"OWN": "${input:my-key}", "B": "${env:B}", "C": "${C:-c}", "D": "$B"},
        "disabledTools": ["drop"],
    }
    imported = Imported(tmp_path, {"servers": {"s": server}}, ".vscode/mcp.json")
    plugin = imported.plugins(MY_KEY="k", B="b", HOME="/home/me")["s"]
    assert plugin.command[2:] == (f"{tmp_path}/data", "/home/me", "Authorization:${OWN}")
    assert plugin.env == {"OWN": "k", "B": "b", "C": "c", "D": "b"}
    assert (plugin.path, plugin.exclude) == (tmp_path, ("drop",))
    assert "set MY_KEY" in imported.notes


def test_a_server_on_the_old_transport_is_kept(tmp_path):
    server = {"type": "sse", "url": "http://127.0.0.1:1/sse"}
    plugin = Imported(tmp_path, {"mcpServers": {"old": server}}).plugins()["old"]
    assert plugin.endpoint == server["url"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("npx -y @modelcontextprotocol/server-memory@2026.1.1", "one file"),
        ("node /opt/node_modules/@modelcontextprotocol/server-memory/dist/index.js", "one file"),
        ("npx @playwright/mcp@latest", "browser profile"),
        ("run --user-data-dir=/srv/profile", "browser profile"),
        ("uvx mcp-server-motherduck --db-path /srv/sales.duckdb", "database"),
        ("npx @playwright/mcp@latest --isolated", None),
        ("npx -y @modelcontextprotocol/server-filesystem /srv/server-memory-notes", None),
    ],
)
def test_it_says_when_one_process_for_all_is_better(tmp_path, command, cause):
    imported = Imported(tmp_path, {"mcpServers": {"s": {"command": command}}})
    assert ("session: shared" in imported.notes) == bool(cause)
    assert (cause or "") in imported.notes
    assert imported.plugins()["s"].session is None  # only the operator can allow that


def test_what_cannot_be_used_is_named(tmp_path):
    unusable = {
        "off": {"command": "run", "disabled": True},
        "socket": {"url": "ws://127.0.0.1:1"},
        "itself": {"command": "cordis", "args": ["mcp"]},
        "nested": {"command": "run", "args": [[1]]},
        "empty": None,
    }
    imported = Imported(tmp_path, {"mcpServers": {"on": {"command": "run"}, **unusable}})
    assert list(imported.plugins()) == ["on"]
    assert all(f"{name} is left out" in imported.notes for name in unusable)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('{"mcpServers": {\n"a": {"command": "x"}\n"b": 1}}', "line 3"),
        ("{}", "no `mcpServers`"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        ("[" * 100_000, "too deeply"),
    ],
    ids=range(4),
)
def test_a_bad_file_names_the_cause(tmp_path, source, cause):
    with pytest.raises(ConfigError, match=cause):
        Imported(tmp_path, source)


def test_an_existing_file_of_secrets_is_not_overwritten(tmp_path):
    (tmp_path / "mcp.json").write_text(SERVER)
    (tmp_path / ".env").write_text("mine")
    result = cordis("import", "mcp.json", "--env-file", ".env", cwd=tmp_path)
    assert (result.returncode, result.stdout, (tmp_path / ".env").read_text()) == (1, "", "mine")
