"""A real PostgreSQL server on loopback. The fixtures that share one are in `conftest.py`."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from cordis_runtime.ports import free_port
from tests.support.processes import eventually, missing

PASSWORD = "pg-s3cret-of-the-tests"


def _programs():
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else missing("PostgreSQL is not installed")


class Postgres:
    def __init__(self):
        self._programs = _programs()
        self._numbers = itertools.count()
        self.port = free_port()
        # It refuses to run as root, and nobody else may enter pytest's directories.
        self.directory = Path(tempfile.mkdtemp(prefix="cordis-postgres-"))
        self._options = {"cwd": self.directory}
        if os.geteuid() == 0:
            shutil.chown(self.directory, "nobody")
            self._options |= {"user": "nobody", "group": 65534, "extra_groups": []}
        (self.directory / "password").write_text(PASSWORD)
        (self.directory / "password").chmod(0o644)
        initdb = [self._programs / "initdb", "-D", "data", "-U", "cordis", "--pwfile=password"]
        initdb += ["--auth=scram-sha-256", "--no-sync", "--no-locale", "--encoding=UTF8"]
        subprocess.run(initdb, check=True, capture_output=True, **self._options)
        self.start()

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", "", "-F"]
        command += ["-p", str(self.port), "-N", "300"]
        with (self.directory / "log").open("ab") as log:
            self._server = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        eventually(self._answers)

    def stop(self):
        self._server.send_signal(signal.SIGINT)  # SIGTERM would wait for its clients
        self._server.wait(30)

    def close(self):
        self.stop()
        shutil.rmtree(self.directory)

    def new_database(self):
        """The URL of an empty one."""
        name = f"test{next(self._numbers)}"
        sql(self._url("postgres"), f"CREATE DATABASE {name}")
        return self._url(name)

    @contextlib.contextmanager
    def outage(self, url):
        """Drops and refuses the connections to one database, and leaves the others alone."""
        name, server = url.rpartition("/")[2], self._url("postgres")
        sql(server, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        drop = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
        sql(server, drop, name)
        try:
            yield
        finally:
            sql(server, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    def _url(self, name):
        return f"postgresql://cordis:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _answers(self):
        assert self._server.poll() is None, (self.directory / "log").read_text()
        with contextlib.suppress(psycopg.OperationalError):
            return sql(self._url("postgres"), "SELECT 1")


def sql(url, statement, *params):
    """The rows that it gives, if any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, params or None)
        return cursor.fetchall() if cursor.description else None
