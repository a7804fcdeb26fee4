"""Starting programs, waiting for them, and skipping when one is not installed."""

import contextlib
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("CORDIS_SHARED", ROOT.parent / "shared"))  # public test data
CORDIS = [sys.executable, "-m", "cordis_harness"]


def missing(reason):
    """Skips, except in CI, which is meant to have everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def needs(program):
    return shutil.which(program) or missing(f"{program} is not installed")


def installed(name):
    directory = Path(os.environ.get("TOOLS", ROOT / ".tools")) / name
    return directory if directory.exists() else missing(f"{name} is missing; .ci/run installs it")


def needs_module(name):
    if importlib.util.find_spec(name) is None:
        missing(f"the Python package {name} is not installed")


def eventually(check, timeout=30, interval=0.02):
    """The first truthy result of `check`. The timeout only bounds a test that has failed."""
    give_up = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(interval)
    return result


def freeze(pid):
    """Returns once it has stopped. After the signal, its other threads may run on for a while."""
    process = psutil.Process(pid)
    process.suspend()
    eventually(lambda: process.status() == psutil.STATUS_STOPPED)


@contextlib.contextmanager
def frozen(pid):
    freeze(pid)
    try:
        yield
    finally:
        psutil.Process(pid).resume()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def environment(extra=None):
    """Ours, without settings that would steer the program under test."""
    return {k: v for k, v in os.environ.items() if not k.startswith("CORDIS_")} | (extra or {})


def cordis(*arguments, cwd=None, env=None, stdin=None):
    command = [*CORDIS, *map(str, arguments)]
    return subprocess.run(
        command,
        cwd=cwd,
        env=environment(env),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=150,
    )


class Process:
    """A program whose output goes to a file."""

    def __init__(self, command, log_file, *, cwd=None, env=None):
        self.log_file = Path(log_file)
        with self.log_file.open("wb") as log:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                cwd=cwd,
                env=environment(env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.pid = self.popen.pid

    @property
    def output(self):
        return self.log_file.read_text(errors="replace")

    def wait_until(self, check, timeout=45):
        def holds():
            assert self.popen.poll() is None, f"the program ended:\n{self.output}"
            return check()

        return eventually(holds, timeout)

    def stop(self):
        self.popen.terminate()
        try:
            return self.popen.wait(15)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self):
        self.popen.kill()
        return self.popen.wait()


def needs_venv(name):
    """The Python of an environment that `.ci/run` makes with `venv_install`."""
    python = Path(os.environ.get("TOOLS", ROOT / ".tools")) / name / "bin" / "python"
    return python if python.exists() else missing(f"{python} is missing; .ci/run installs it")


def at_once(function, inputs, threads=64):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, inputs))


def in_background(function, *arguments, **options):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments, **options)
    pool.shutdown(wait=False)
    return future


def needs_namespaces(*become):
    """Skips even in CI, which cannot install this. `become` runs a command as another user."""
    trial = [*become, "unshare", "--map-root-user", "--mount", "true"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this system does not allow user namespaces")
