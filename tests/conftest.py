import gc
import itertools
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from cordis_runtime.ports import free_port
from tests.support.fake_plugin import FakePlugin
from tests.support.gateway import TOOLBOX, Gateway
from tests.support.processes import Process, listens

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Many container images turn the bytecode cache off, and each of the suite's thousand processes
# would then compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_collection_finish():
    """Thousands of tests and their imports live to the end, so the collector need not walk them."""
    gc.freeze()


@pytest.fixture
def start_gateway(tmp_path, request):
    """`start_gateway(config)`, or `start_gateway(plugin_entry, ..., other_key=...)`."""
    directories = (tmp_path / f"gateway{n}" if n else tmp_path for n in itertools.count())

    def start(*given, directory=None, env=None, key=None, verify=None, ready=True, **sections):
        is_whole = len(given) == 1 and not (isinstance(given[0], dict) and "name" in given[0])
        config = given[0] if is_whole else {"plugins": list(given), **sections}
        directory = directory or next(directories)
        gateway = Gateway(directory, config, env=env, key=key, verify=verify, ready=ready)
        request.addfinalizer(gateway.stop)
        return gateway

    return start


@pytest.fixture(scope="session")
def toolbox_gateway(tmp_path_factory):
    """Shared, so its breakers never open and no test may change it."""
    entry = {**TOOLBOX, "circuit_breaker": {"failure_threshold": 1_000_000}}
    gateway = Gateway(tmp_path_factory.mktemp("toolbox"), {"plugins": [entry]})
    yield gateway
    gateway.stop()


@pytest.fixture
def fake_plugin(request):
    def start(*arguments, **options):
        plugin = FakePlugin(*arguments, **options)
        request.addfinalizer(plugin.stop)
        return plugin

    return start


@pytest.fixture
def start_process(tmp_path, request):
    """With `port`, it returns once the program listens there."""
    numbers = itertools.count()

    def start(command, *, port=None, cwd=None, env=None):
        process = Process(command, tmp_path / f"process{next(numbers)}.log", cwd=cwd, env=env)
        request.addfinalizer(process.stop)
        if port:
            process.wait_until(lambda: listens(port))
            process.port, process.url = port, f"http://127.0.0.1:{port}"
        return process

    return start


@pytest.fixture
def start_plugin(start_process):
    """Runs a plugin's `main.py` on its own, as an operator would."""

    def start(directory=TOOLBOX["path"], *, port=None, env=None):
        port = port or free_port()
        env = {"CORDIS_PORT": str(port), **(env or {})}
        return start_process([sys.executable, Path(directory) / "main.py"], port=port, env=env)

    return start


@pytest.fixture(scope="session")
def postgres():
    """Shared, so no test may stop it: see its `outage`."""
    from tests.support.postgres import Postgres

    server = Postgres()
    yield server
    server.close()


@pytest.fixture
def postgres_url(postgres):
    """An empty database. Gateways that share it need one `CORDIS_MASTER_KEY`."""
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """The setting `database`, for a test that runs on each kind."""
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None
