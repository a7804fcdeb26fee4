"""The official clients see the same of real servers through the gateway as they do directly."""

import pytest

from cordis_runtime.ports import free_port
from tests.api.mcp.side_by_side import comparison, servers
from tests.support.gateway import Gateway
from tests.support.processes import Process, listens, needs_module, needs_venv


@pytest.fixture(scope="module")
def scene(tmp_path_factory, request):
    needs_module("mcp")
    directory, port = tmp_path_factory.mktemp("side"), free_port()
    command = [needs_venv("fastmcp"), servers.FASTMCP_SERVER, port]
    env = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_HOME": str(directory)}
    remote = Process(command, directory / "fastmcp.log", env=env)
    request.addfinalizer(remote.stop)
    real = {make.__name__: make(directory) for make in servers.ON_STDIO}
    real["fastmcp"] = servers.fastmcp(f"http://127.0.0.1:{port}/mcp")
    remote.wait_until(lambda: listens(port))
    entries = [comparison.entry_of(name, server) for name, server in real.items()]
    gateway = Gateway(directory / "gateway", {"plugins": entries})
    request.addfinalizer(gateway.stop)
    for name in real:
        gateway.wait_for(name)
    return real, gateway


@pytest.mark.parametrize("client", comparison.CLIENTS)
def test_lists_and_results_are_the_same(scene, client):
    found = comparison.differences(client, *scene)
    assert not found, "\n".join(found)
