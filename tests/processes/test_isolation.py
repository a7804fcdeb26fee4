"""What a child inherits, and what it can reach."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest

from cordis_harness.config.harness import Config
from cordis_harness.config.hidden import Hidden, NamedFiles
from cordis_harness.processes.child import Child
from cordis_harness.processes.environment import inheritable
from cordis_runtime.ports import free_port
from tests.support.processes import ROOT, eventually, listens, needs, needs_namespaces

NOBODY = 54_321
ENV = {"PATH": os.defpath}
LIBRARIES = {"PYTHONPATH": f"{ROOT / 'src'}:{sysconfig.get_path('purelib')}"}


@pytest.mark.parametrize(
    ("name", "value", "inherited"),
    [
        ("DATABASE_URL", "postgres://db/x", None),
        ("SSH_AUTH_SOCK", "/run/agent", None),
        ("npm_config__authToken", "t", None),
        ("PATH_TOKEN", "t", None),
        ("PATH", "/opt/node@20/bin", "/opt/node@20/bin"),
        ("LC_ALL", "C", "C"),
        ("no_proxy", "a,b", "a,b"),
        ("https_proxy", "http://proxy:3128", "http://proxy:3128"),
        ("HTTPS_PROXY", "http://me:p@ss@proxy:3128/", "http://proxy:3128/"),
        ("ALL_PROXY", "me:pass@proxy:3128", "proxy:3128"),
        ("HTTP_PROXY", "http://me:pa/ss@proxy", None),
        ("UV_INDEX", "https://token@a/simple b=https://u:p@b", "https://a/simple b=https://b"),
    ],
)
def test_only_harmless_variables_are_inherited(name, value, inherited):
    assert inheritable({name: value}).get(name) == inherited


def python_of(uid):
    """The command that runs a Python with our libraries as that user."""
    if uid == os.getuid():
        return [sys.executable]
    if os.getuid():
        pytest.skip("only root can run a gateway as another user")
    become = [needs("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "env"]
    for python in (sys.executable, "/usr/bin/python3"):
        trial = [*become, python, "-c", "import cordis_harness.config.harness"]
        if not subprocess.run(trial, env=ENV | LIBRARIES, capture_output=True).returncode:
            return [*become, python]
    return pytest.skip("no other user can read this Python and checkout")


@pytest.fixture
def probe(start_process):
    """Runs a gateway with two probers, and gives its process once both have reported."""
    project = Path(tempfile.mkdtemp())  # other users cannot enter pytest's own
    project.chmod(0o755)
    started = []

    def run(python, owner, **second):
        shutil.copy(Path(__file__).with_name("prober.py"), project / "main.py")
        plugins = [{"name": "first", "path": "."}, {"name": "second", "path": ".", **second}]
        config = {"server": {"port": 0}, "plugins": plugins}
        (project / "harness.yaml").write_text(json.dumps(config))
        (project / "private").touch(0o600)
        for path in (project, project / "private"):
            os.chown(path, owner, -1)
        command = [*python, "-m", "cordis_harness", "serve"]
        gateway = start_process(command, cwd=project, env=LIBRARIES | {"GATEWAYS_OWN": "marker"})
        started.append(gateway)
        gateway.wait_until(lambda: gateway.output.count('"probed"') == 2)
        lines = [json.loads(line) for line in gateway.output.splitlines() if '"probed"' in line]
        gateway.seen, gateway.project = {line["plugin"]: line for line in lines}, project
        return gateway

    yield run
    for gateway in started:
        gateway.stop()
    shutil.rmtree(project)


@pytest.mark.parametrize("uid", [0, NOBODY], ids=["root", "ordinary"])
def test_no_way_leads_to_data_dir_unless_the_operator_says_so(probe, uid):
    uid = os.getuid() or uid
    python = python_of(uid)
    needs_namespaces(*python[:-1])
    gateway = probe(python, NOBODY if os.getuid() == 0 else uid, isolate=False)
    assert gateway.seen["first"]["reached"] == []
    assert gateway.seen["second"]["reached"] == gateway.seen["second"]["tried"]
    assert (gateway.project / "made").stat().st_uid == uid
    assert "can read data_dir" not in gateway.output
    assert str(gateway.project) not in Path("/proc/mounts").read_text()
    family = psutil.Process(gateway.pid).children(recursive=True)
    gateway.kill()
    eventually(lambda: not any(map(is_alive, family)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_where_the_system_forbids_it_plugins_run_and_the_gateway_says_so_once(probe):
    needs_namespaces()
    # A user with no id in its namespace may not make another.
    gateway = probe(["unshare", "--user", sys.executable], os.getuid())
    assert gateway.output.count("can read data_dir") == 1
    assert "Operation not permitted" in gateway.output
    assert not {"environ", "root", "cwd", "fd"} & set(gateway.seen["first"]["reached"])


@pytest.fixture
def confined(tmp_path):
    needs_namespaces()
    (hidden := tmp_path / "hidden").mkdir()

    def start(*command, cwd=tmp_path, env=ENV, hidden=hidden):
        hidden = Hidden(hidden) if isinstance(hidden, Path) else hidden
        return Child.start("own", command, cwd, env, stdio_limit=1 << 16, hidden=hidden)

    return start


async def outcome(starting):
    child = await starting
    result = await child.process.stdout.read(), await child.process.wait()
    await child.stop()
    return result


@pytest.mark.parametrize(
    "command",
    [
        ["env"],
        ["grep", "-E", "^(SigIgn|SigBlk|Uid|Gid|Umask)", "/proc/self/status"],
        ["ls", "/proc/self/fd"],
        ["sh", "-c", "exit 7"],
        ["sh", "-c", "kill -USR1 $$"],
    ],
)
async def test_a_confined_child_starts_and_ends_as_any_other(confined, command):
    assert await outcome(confined(*command)) == await outcome(confined(*command, hidden=None))


async def test_a_confined_child_gets_signals_and_cannot_read_another(confined):
    first = await confined("sleep", "120")
    assert await outcome(confined("cat", f"/proc/{first.process.pid}/environ")) == (b"", 1)
    await first.stop()
    assert first.process.returncode == -signal.SIGTERM


async def test_the_gateways_environment_is_hidden_even_with_no_data_dir(confined, tmp_path):
    reading = confined("cat", f"/proc/{os.getpid()}/environ", hidden=tmp_path / "absent")
    _, status = await outcome(reading)
    assert status == 1


async def test_a_link_to_the_directory_hides_the_directory(confined, tmp_path):
    (tmp_path / "hidden" / "key").touch()
    (tmp_path / "link").symlink_to("hidden")
    assert await outcome(confined("ls", "hidden", hidden=tmp_path / "link")) == (b"", 0)


async def test_a_start_that_fails_names_the_cause_and_leaves_nothing_open(confined, tmp_path):
    await outcome(confined("true"))
    before = psutil.Process().num_fds()
    with pytest.raises(OSError, match="No such file or directory"):
        await confined("absent")
    with pytest.raises(OSError, match="inside data_dir"):
        await confined("true", cwd=tmp_path / "hidden")
    async with asyncio.timeout(30):
        while psutil.Process().num_fds() > before:
            await asyncio.sleep(0.01)


def test_an_mcp_server_is_confined_too(start_gateway, tmp_path):
    needs_namespaces()
    command = ["sh", "-c", "echo holds: $(ls .cordis). >&2"]
    gateway = start_gateway({"name": "files", "protocol": "mcp", "command": command}, ready=False)
    gateway.wait_until(lambda: "holds:" in gateway.output)
    assert "holds: ." in gateway.output


def test_a_file_that_the_gateway_was_started_with_is_not_passed_on(start_process, tmp_path):
    (tmp_path / "given").write_text("a secret")
    plugin = {"name": "own", "path": ".", "command": ["sh", "-c", "echo holds: $(cat <&7)."]}
    (tmp_path / "harness.yaml").write_text(json.dumps({"server": {"port": 0}, "plugins": [plugin]}))
    command = ["sh", "-c", 'exec "$0" -m cordis_harness serve 7<given', sys.executable]
    gateway = start_process(command, cwd=tmp_path, env=LIBRARIES)
    gateway.wait_until(lambda: "holds:" in gateway.output)
    assert "holds: ." in gateway.output


async def test_a_child_cannot_uncover_it_for_the_next_by_moving_its_parent(confined, tmp_path):
    (hidden := tmp_path / "parent" / "data").mkdir(parents=True)
    (hidden / "key").touch()
    assert await outcome(confined("mv", "parent", "moved", hidden=hidden)) == (b"", 0)
    assert await outcome(confined("ls", "moved/data", hidden=hidden)) == (b"", 0)
    hidden.mkdir(parents=True)
    (hidden / "newer-key").touch()
    assert await outcome(confined("find", "-type", "f", hidden=hidden)) == (b"", 0)


READER = """
import os, pathlib
from cordis_sdk import CordisPlugin

plugin = CordisPlugin()

def holds_secret(path):
    try:
        return "hunter2" in path.read_text()
    except OSError:
        return False

@plugin.method()
def readable() -> list[str]:
    return sorted(p.name for p in pathlib.Path().iterdir() if p.suffix != ".py" and holds_secret(p))

@plugin.method()
def write(name: str) -> int:
    pathlib.Path(name).write_text("its own")
    return os.getpid()

plugin.run()
"""


@pytest.mark.parametrize("uid", [0, NOBODY], ids=["root", "ordinary"])
def test_the_config_stays_hidden_from_a_plugin_in_its_folder(start_process, request, uid):
    python = python_of(uid := os.getuid() or uid)
    needs_namespaces(*python[:-1])
    project, port = Path(tempfile.mkdtemp()), free_port()
    request.addfinalizer(lambda: shutil.rmtree(project, ignore_errors=True))
    (project / "main.py").write_text(READER)
    plugins = [
        {"name": "plain", "path": "."},
        {"name": "given", "path": ".", "env": {"ENV_FILE": "own.env"}},
    ]
    config = json.dumps({"server": {"port": port}, "plugins": plugins}) + "  # hunter2"
    (project / "harness.yaml").write_text(config)
    for name in (".env", ".env.local", "own.env", "harness.yaml~", ".env.example", "notes"):
        (project / name).write_text("hunter2")
    (project / "venv.env").mkdir()
    for path in (project, *project.iterdir()):
        os.chown(path, uid, -1)
    gateway = start_process([*python, "-m", "cordis_harness", "serve"], cwd=project, env=LIBRARIES)
    gateway.wait_until(lambda: listens(port))

    def call(plugin, method, **params):
        body = {"plugin": plugin, "method": method, "params": params}
        url = f"http://127.0.0.1:{port}/v1/plugins/call"
        return httpx.post(url, json=body, timeout=30, trust_env=False).json().get("result")

    assert eventually(lambda: call("plain", "readable")) == [".env.example", "notes"]
    assert eventually(lambda: call("given", "readable")) == [".env.example", "notes", "own.env"]
    pid = call("plain", "write", name="venv.env/made")
    assert call("plain", "write", name="made") == pid
    assert (project / "made").read_text() == (project / "venv.env/made").read_text() == "its own"
    assert call("plain", "write", name="harness.yaml") is None
    assert (project / "harness.yaml").read_text() == config

    for name in ("harness.yaml", ".env", "later.env", "more-notes"):  # as an editor saves
        (project / "saving").write_text(config)
        (project / "saving").rename(project / name)
    eventually(lambda: call("plain", "readable") == [".env.example", "more-notes", "notes"])
    gateway.popen.send_signal(signal.SIGHUP)
    gateway.wait_until(lambda: "reloaded" in gateway.output)
    assert call("plain", "write", name="made") == pid
    assert str(project) not in Path("/proc/mounts").read_text()
    gateway.stop()


async def test_keys_and_a_linked_config_are_hidden_also_once_the_link_moves(confined, tmp_path):
    for name in ("first", "second", "key"):
        (tmp_path / name).write_text(name)
    (config := tmp_path / "harness.yaml").symlink_to("first")
    hidden = Hidden(tmp_path / "hidden", config, NamedFiles(frozenset([tmp_path / "key"])))
    script = "while read _; do echo $(cat harness.yaml key second 2>/dev/null); done"
    child = await confined("sh", "-c", script, hidden=hidden)

    async def seen():
        child.process.stdin.write(b"\n")
        return await child.process.stdout.readline()

    assert await seen() == b"second\n"
    config.unlink()
    config.symlink_to("second")
    async with asyncio.timeout(30):
        while await seen() != b"\n":
            await asyncio.sleep(0.05)
    await child.stop()


async def test_the_lock_file_is_read_only_also_once_it_is_replaced(confined, tmp_path):
    (lock := tmp_path / "cordis.lock").write_text("first\n")
    script = """while read _; do
        if [ -w cordis.lock ]; then echo open; continue; fi
        echo own >own; { cp own cordis.lock; mv own cordis.lock; rm cordis.lock; } 2>/dev/null
        cat cordis.lock
    done"""
    child = await confined("sh", "-c", script, hidden=Hidden(tmp_path / "hidden", tmp_path / "a"))

    async def seen():
        child.process.stdin.write(b"\n")
        return await child.process.stdout.readline()

    assert await seen() == b"first\n"
    (tmp_path / "new").write_text("second\n")
    (tmp_path / "new").rename(lock)  # as `cordis lock` does
    async with asyncio.timeout(30):
        while (line := await seen()) == b"open\n":
            await asyncio.sleep(0.05)
    assert line == lock.read_bytes() == b"second\n"
    await child.stop()


async def test_definitions_are_read_only_also_those_of_a_reload(confined, tmp_path):
    contract = {"name": "m", "input_schema": {"type": "object"}, "output_schema": {}}
    (tmp_path / "flows").mkdir()
    names = ["contract.json", "api.json", "flows/a.yaml", "later.yaml"]
    for name in names:
        (tmp_path / name).write_text(json.dumps(contract))

    def read(*pipelines):
        plugins = [
            {"name": "own", "path": ".", "command": ["sh"], "contract": "contract.json"},
            {
                "name": "api",
                "protocol": "openapi",
                "endpoint": "http://127.0.0.1:9",
                "spec": "api.json",
            },
        ]
        config = tmp_path / "harness.yaml"
        config.write_text(json.dumps({"plugins": plugins, "pipelines": pipelines}))
        return Config(config).plugins["own"].hidden

    script = f"""while read _; do
        echo $(for name in {" ".join(names)}; do [ -w $name ] && echo $name; done)
    done"""
    watcher = await confined("sh", "-c", script, hidden=(hidden := read("flows")))

    async def writable():
        watcher.process.stdin.write(b"\n")
        return (await watcher.process.stdout.readline()).decode().split()

    assert await writable() == ["later.yaml"]
    script = f"""for name in {" ".join(names[:3])}; do
        echo own >$name.own; cp $name.own $name; mv $name.own $name; rm $name; cat $name $name.own
    done"""
    printed, _ = await outcome(confined("sh", "-c", script, hidden=hidden))
    assert printed.decode() == f"{json.dumps(contract)}own\n" * 3

    read("flows", "later.yaml")
    (tmp_path / "flows/a.yaml.own").rename(tmp_path / "flows/a.yaml")  # as an editor saves
    async with asyncio.timeout(30):
        while await writable():
            await asyncio.sleep(0.05)
    await watcher.stop()
