"""The demo, from the checkout and from each way of installing."""

import re
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.support.processes import CORDIS, ROOT, cordis, environment, eventually, listens, needs

SHOWN = ("invalid_params", "contract_violation", "circuit_open", "fallback", "pack: success")
SHOWN += ("waiting: run", "kill -9", "order 2 has arrived")


def test_the_demo_shows_each_ending_and_leaves_nothing(tmp_path):
    done = cordis("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(word in done.stdout for word in SHOWN)
    assert not listens(int(re.search(r"127.0.0.1:(\d+)", done.stdout)[1]))
    assert list(tmp_path.iterdir()) == []


def test_keep_stays_up_with_traffic_until_it_is_stopped(start_process):
    demo = start_process([*CORDIS, "demo", "--keep"])
    url = demo.wait_until(lambda: re.search(r"Dashboard +(\S+)/ui", demo.output))[1]

    def calls():
        metrics = httpx.get(f"{url}/metrics", trust_env=False).text
        return sum(map(float, re.findall(r"^cordis_plugin_calls_total.* (\S+)$", metrics, re.M)))

    before = calls()
    eventually(lambda: calls() > before + 3)
    family = psutil.Process(demo.pid).children(recursive=True)
    assert demo.stop() == 0
    assert psutil.wait_procs(family, timeout=10)[1] == []


@pytest.mark.skipif("not os.environ.get('CI')", reason="installing from scratch is left to CI")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_outside_the_checkout(source, tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment(), text=True)

    run(sys.executable, "-m", "venv", "fresh")
    if source == "wheel":
        run("fresh/bin/pip", "wheel", "-q", "--no-deps", ROOT)
        [package] = tmp_path.glob("*.whl")
    else:
        needs("git")
        package = f"git+{ROOT.as_uri()}"
    run("fresh/bin/pip", "install", "-q", "--no-compile", package)
    assert all(map(run("fresh/bin/cordis", "demo").__contains__, SHOWN))
