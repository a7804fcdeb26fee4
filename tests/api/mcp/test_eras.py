"""`era` reaches what a real server of both eras offers in only one."""

from cordis_runtime.ports import free_port
from tests.api.mcp.desk import ERAS, KEYS, Client, config
from tests.support.processes import needs_venv
from tests.support.upstreams import PEERS


def test_logins_questions_and_subscriptions(start_process, start_gateway, tmp_path):
    command, port = [str(needs_venv("fastmcp")), str(PEERS / "two_eras_server.py")], free_port()
    env = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_HOME": str(tmp_path)}
    url = start_process([*command, port], port=port, env=env).url
    remote = {"name": "remote", "protocol": "mcp", "endpoint": f"{url}/mcp", "era": "legacy"}
    local = {"name": "local", "protocol": "mcp", "command": command, "env": env, "era": "modern"}
    gateway = start_gateway(config(remote, local | {"session": "shared"}), key=KEYS["all"])
    gateway.wait_for("remote")
    gateway.wait_for("local")
    clients = {era: Client(gateway, era, user=era, modes=("form",)) for era in ERAS}
    for user, client in clients.items():
        answer = {"action": "accept", "content": {"value": user}}
        client.result("tools/call", lambda _, one=answer: one, name="remote__login")
    for user, client in clients.items():
        assert client.result("tools/call", name="remote__whoami")["content"][0]["text"] == user
        with client.notices("local://note") as notices:
            client.result("tools/call", name="local__touch")
            assert next(notices) == ("updated", "local://note")
