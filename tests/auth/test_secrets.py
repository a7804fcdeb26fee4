"""No secret reaches a reply, a log, a metric, the audit log or a command's output."""

from cordis_runtime.ports import free_port
from tests.auth.test_routes import ROUTES, request_line
from tests.support.fake_plugin import OPEN_CONTRACT, Raw
from tests.support.gateway import TOOLBOX

MARKER = "zqmarker"


def test_secrets_appear_nowhere(start_gateway, fake_plugin, tmp_path):
    def secret(name):
        return f"{MARKER}-{name}".ljust(40, "x")

    failing = fake_plugin(protocol="capability")
    failing.answer = lambda _: Raw(500, {"detail": f"{failing.hits[-1].headers}"})
    upstream = {"headers": {"x-api-key": secret("header")}, "jwt_secret": secret("own")}
    query, down = f"/?key={secret('query')}", f"127.0.0.1:{free_port()}"
    (tmp_path / "contract.yaml").write_text(str(OPEN_CONTRACT))
    (tmp_path / "flow.yaml").write_text(
        "nodes: [{id: a, capability: failing}, {id: b, capability: down}]"
    )
    keys = [
        {"name": "root", "key": "${ROOT_KEY}", "admin": True},
        {"name": "limited", "key": secret("limited"), "allow": []},
    ]
    config = {
        "log": {"level": "debug"},
        "auth": {"keys": keys},
        "pipelines": ["flow.yaml"],
        "plugins": [
            TOOLBOX | {"jwt_secret": "a secret of its own, which it may show"},
            {"name": "failing", "endpoint": failing.url + query, **upstream},
            {
                "name": "down",
                "endpoint": f"http://user:{secret('password')}@{down}{query}",
                "contract": "contract.yaml",
                **upstream,
            },
            {"name": "mcp", "protocol": "mcp", "endpoint": f"http://{down}{query}", **upstream},
            {"name": "openapi", "protocol": "openapi", "spec": f"http://{down}{query}"},
        ],
    }
    env = {
        "ROOT_KEY": secret("root"),
        "CORDIS_JWT_SECRET": secret("signing"),
        "CORDIS_MASTER_KEY": f"cordis-master-1:{secret('master')}",
    }
    gateway = start_gateway(config, env=env, key=secret("root"))
    gateway.wait_for("failing")

    responses = [gateway.call("inspect")]
    assert responses[0].json()["result"]["env"]
    for key in ("root", "limited", "wrong"):
        headers = {"authorization": f"Bearer {secret(key)}"}
        for name in ("failing", "down", "mcp", "openapi"):
            tool = f"{name}__work"
            for path, body in (
                ("/v1/plugins/call", {"plugin": name}),
                ("/v1/tools/execute", {"tool_calls": [{"id": "1", "function": {"name": tool}}]}),
                (
                    "/mcp",
                    {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}},
                ),
            ):
                responses.append(gateway.http.post(path, json=body, headers=headers))
        for route, (_, _, body) in ROUTES.items():
            method, path = request_line(route, "down")
            responses.append(gateway.http.request(method, path, json=body, headers=headers))
    assert {401, 403, 502, 503} <= {response.status_code for response in responses}
    assert failing.hits[0].headers["x-api-key"] == secret("header")
    assert secret("root") not in str(failing.hits)

    commands = (["plugins", "list", "--json"], ["check"], ["compliance"])
    results = [gateway.cli(*words, env={"CORDIS_API_KEY": secret("root")}) for words in commands]
    for broken in (f"auth: {{keys: [{{name: a, key: {secret('typo')}]", {"auth": secret("type")}):
        responses.append(gateway.reload(broken))
        assert responses[-1].status_code == 400
    gateway.stop()

    texts = [f"{response.headers} {response.text}" for response in responses]
    texts += [result.stdout + result.stderr for result in results]
    texts += [path.read_text() for path in gateway.data_dir.rglob("*") if path.is_file()]
    assert [text for text in [*texts, *gateway.output.splitlines()] if MARKER in text] == []
