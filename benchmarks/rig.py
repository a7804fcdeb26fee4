"""Pinned processes: the one under test on one core, the load and the backend on another."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

from cordis_runtime.ports import free_port

ROOT = Path(__file__).parents[1]
TESTED_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
KEY = "benchmark-key-0123456789abcdef"
AUTH = {"authorization": f"Bearer {KEY}"}
CORDIS = [sys.executable, "-m", "cordis_harness"]
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name: str, package: str) -> str:
    found = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    return found or sys.exit(f"the benchmarks need {name} (Debian: apt-get install {package})")


def pinned(core: int, command: Sequence[object]) -> list[str]:
    return [program("taskset", "util-linux"), "-c", str(core), *map(str, command)]


def fetch(
    url: str,
    body: bytes | None = None,
    headers: dict[str, str] | None = None,
    method: str | None = None,
) -> tuple[int, bytes]:
    headers = {"content-type": "application/json", **(headers or {})}
    try:
        with _direct.open(
            urllib.request.Request(url, body, headers, method=method), timeout=120
        ) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def wait_until(check: Callable[[], object], timeout_s: float = 60) -> None:
    give_up = time.monotonic() + timeout_s
    while True:
        with contextlib.suppress(OSError):
            if check():
                return
        if time.monotonic() > give_up:
            raise TimeoutError("a benchmark's process did not come up")
        time.sleep(0.01)


class Server:
    """A process that listens on `port`. Its output goes to a file, as in production."""

    def __init__(
        self,
        command: Sequence[object],
        port: int,
        core: int,
        log: Path,
        env: dict[str, str] | None = None,
    ) -> None:
        self.port, self.url, self.log = port, f"http://127.0.0.1:{port}", log
        self.launched = time.monotonic()
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                pinned(core, command), stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                env=os.environ | (env or {}), cwd=ROOT,
            )  # fmt: skip
        self.process = psutil.Process(self.popen.pid)
        self.start_s = 0.0

    def wait_ready(self, path: str | None = None) -> Self:
        def ready() -> bool:
            if self.popen.poll() is not None:
                sys.exit(f"a benchmark's process ended:\n{self.log.read_text()[-3000:]}")
            if path:
                return fetch(self.url + path)[0] == 200
            socket.create_connection(("127.0.0.1", self.port)).close()
            return True

        wait_until(ready)
        self.start_s = time.monotonic() - self.launched
        return self

    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def memory_mb(self) -> float:
        return self.process.memory_info().rss / 1e6

    def peak_memory_mb(self) -> float:
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def stop(self) -> None:
        self.popen.terminate()
        try:
            self.popen.wait(15)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            self.popen.wait()


class Rig(contextlib.ExitStack):
    """Stops all that it started, and removes its files, on leaving."""

    def __enter__(self) -> Self:
        os.sched_setaffinity(0, {LOAD_CORE})
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cordis-bench-")))
        return self

    def directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def start(
        self,
        command: Sequence[object],
        port: int,
        core: int = TESTED_CORE,
        env: dict[str, str] | None = None,
    ) -> Server:
        server = Server(command, port, core, self.directory() / "output.log", env)
        self.callback(server.stop)
        return server

    def nginx(self, http: str, port: int, core: int) -> Server:
        """One process, with `http` inside its http block."""
        directory = self.directory()
        temporary = "".join(
            f"{kind}_temp_path {directory};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (directory / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid {directory}/pid; error_log stderr;
            worker_rlimit_nofile 16384; events {{ worker_connections 8192; }}
            http {{ {temporary} access_log off; default_type application/json;
            keepalive_requests 1000000000; http2_max_concurrent_streams 2000;
            client_max_body_size 64m; client_body_buffer_size 1m; {http} }}"""
        )
        command = [program("nginx", "nginx-light"), "-e", "stderr", "-c", directory / "nginx.conf"]
        return self.start(command, port, core).wait_ready()

    def gateway(
        self,
        plugins: list[dict[str, Any]],
        files: dict[str, str] | None = None,
        checkout: Path = ROOT,
        **sections: Any,
    ) -> Server:
        """Every default on, and a key. `files` are written beside the config."""
        directory, port = self.directory(), free_port()
        auth = {"keys": [{"name": "bench", "key": KEY, "admin": True}]}
        config = {"server": {"port": port}, "auth": auth, "plugins": plugins, **sections}
        for name, text in {"harness.yaml": json.dumps(config), **(files or {})}.items():
            (directory / name).write_text(text)
        command = [*CORDIS, "serve", "--config", directory / "harness.yaml"]
        return self.start(command, port, env={"PYTHONPATH": str(checkout / "src")}).wait_ready(
            "/ready"
        )

    def peer(self, name: str, *arguments: object) -> Server:
        """A server from benchmarks/peers, in an environment of its own."""
        python, port = peers_python(), free_port()
        return self.start(
            [python, ROOT / "benchmarks/peers" / f"{name}.py", port, *arguments], port
        ).wait_ready()


def peers_python() -> Path:
    home = Path(os.environ.get("TOOLS", ROOT / ".tools")) / "peers"
    requirements, installed = ROOT / "requirements/peers.txt", home / ".installed"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print("Installing the peers...", flush=True)
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run(
            [home / "bin/python", "-m", "pip", "install", "-q", "-r", requirements], check=True
        )
        installed.write_text(requirements.read_text())
    return home / "bin/python"
