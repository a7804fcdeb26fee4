"""Who may call what."""

import json

import pytest

from cordis_harness.config.governance import hash_key
from cordis_harness.config.harness import Config
from cordis_protocol.findings import ConfigError
from tests.support.audit_log import audit_records
from tests.support.fake_plugin import OPEN_CONTRACT, FakePlugin, Raw
from tests.support.gateway import Gateway, kind
from tests.support.processes import cordis

ORIGIN = "https://app.example"
SLOW = {"per_second": 0.001, "burst": 4}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def tool_calls(*names):
    calls = [{"id": str(n), "function": {"name": name}} for n, name in enumerate(names)]
    return {"tool_calls": calls}


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


@pytest.fixture(scope="module")
def plugins():
    methods = [OPEN_CONTRACT | {"name": name} for name in ("read", "hidden-write")]
    plugins = {
        "notes": FakePlugin(methods=methods),
        "hidden-vault": FakePlugin(name="hidden-open"),
        "broken": FakePlugin(lambda params: Raw(500), idempotent=True),
    }
    yield plugins
    for plugin in plugins.values():
        plugin.stop()


@pytest.fixture(scope="module")
def gateway(plugins, tmp_path_factory):
    directory = tmp_path_factory.mktemp("access")
    nodes = "nodes: [{id: a, capability: hidden-vault}, {id: b, capability: notes/read}]"
    for name in ("report", "hidden-flow"):
        (directory / f"{name}.flow").write_text(nodes)
    entries = [plugin.entry(name) for name, plugin in plugins.items()]
    entries[2]["fallback"] = [{"plugin": "hidden-vault"}]
    keys = [
        {"name": "reader", "key_hash": hash_key("reader"), "allow": ["notes/read", "*-write"]},
        {"name": "runner", "key": "runner", "allow": ["report"]},
        {"name": "slow", "key": "slow", "rate_limit": SLOW},
        {"name": "slow", "key": "slow-too", "rate_limit": SLOW},
        {"name": "root", "key": "root\n", "admin": True},
    ]
    config = {
        "server": {"cors_allowed_origins": ["https://App.example/"]},
        "auth": {"keys": keys},
        "plugins": entries,
        "pipelines": ["*.flow"],
    }
    gateway = Gateway(directory, config, key="reader")
    yield gateway
    gateway.stop()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/v1/capabilities", None),
        ("/health/plugins", None),
        ("/api/v1/pipelines", None),
        ("/v1/tools", None),
        ("/openapi.json", None),
        ("/mcp", rpc("tools/list")),
        ("/mcp", rpc("tools/call", name="notes__hiden-write")),
        ("/v1/tools/execute", tool_calls("notes__hiden-write")),
        ("/v1/plugins/call", {"method": "hiden-open"}),
        ("/v1/plugins/call", {"target": "hiden-vault"}),
        ("/api/v1/pipelines/hiden-flow/run", {}),
    ],
)
def test_no_listing_or_suggestion_shows_what_a_caller_may_not_use(gateway, path, body):
    def answer(key):
        return gateway.http.request(
            "POST" if body is not None else "GET", path, json=body, headers=bearer(key)
        )

    assert "hidden" in answer("root").text
    assert "hidden" not in answer("reader").text


@pytest.mark.parametrize(
    ("path", "body_for"),
    [
        ("/v1/plugins/call", lambda name: {"plugin": name}),
        ("/v1/plugins/call", lambda name: {"target": name}),
        ("/v1/plugins/call", lambda name: {"plugin": name, "method": "hidden-open"}),
        ("/v1/tools/execute", lambda name: tool_calls(f"{name}__hidden-open")),
        ("/mcp", lambda name: rpc("tools/call", name=f"{name}__hidden-open")),
    ],
)
def test_what_is_forbidden_is_answered_like_what_does_not_exist(gateway, plugins, path, body_for):
    def answer(name):
        response = gateway.http.post(path, json=body_for(name))
        said = {key: value for key, value in response.json().items() if key != "meta"}
        return response.status_code, json.dumps(said).replace(name, "NAME")

    hits = len(plugins["hidden-vault"].hits)
    assert answer("hidden-vault") == answer("hidden-vaulx")
    assert len(plugins["hidden-vault"].hits) == hits


def test_a_pattern_opens_only_what_it_names(gateway, plugins):
    assert gateway.result(plugin="notes", params={"n": 1}) == {"n": 1}
    assert "authorization" not in plugins["notes"].hits[-1].headers
    assert kind(gateway.call("hidden-write", plugin="notes")) == "forbidden"


def test_allowing_a_pipeline_allows_its_nodes_in_that_run_only(gateway):
    headers = bearer("runner")
    run = gateway.http.post("/api/v1/pipelines/report/run", json={}, headers=headers)
    records = audit_records(gateway.data_dir, trace_id=run.json()["meta"]["trace_id"])
    assert {(r["action_type"], r["node_id"], r["caller"], r["status"]) for r in records} == {
        ("node", "a", "runner", "SUCCESS"),
        ("node", "b", "runner", "SUCCESS"),
        ("pipeline", None, "runner", "SUCCESS"),
    }
    assert kind(gateway.call(plugin="hidden-vault", headers=headers)) == "forbidden"


def test_a_rate_limit_counts_each_call_that_a_caller_starts_and_outlives_a_reload(gateway):
    def post(path, body, key="slow"):
        return gateway.http.post(path, json=body, headers=bearer(key))

    assert post("/api/v1/pipelines/report/run", {}).status_code == 200
    assert post("/v1/plugins/call", {"plugin": "broken"}).json()["meta"]["status"] == "fallback"
    assert not post("/mcp", rpc("tools/call", name="notes__read")).json()["result"].get("isError")
    batch = post("/v1/tools/execute", tool_calls("notes__read", "notes__read")).json()
    assert sorted(call["status"] for call in batch["meta"]["calls"]) == ["error", "success"]

    assert post("/api/v1/reload", None, "root").status_code == 200
    refused = post("/v1/plugins/call", {"method": "read"}, "slow-too")
    assert kind(refused) == "rate_limited" and int(refused.headers["retry-after"]) > 1
    assert gateway.call("read").status_code == 200


@pytest.mark.parametrize(
    "credentials", [b"Bearer", b"reader", b"Basic reader", b"Bearer \xe9\xff", b"Bearer a.b.c"]
)
def test_odd_credentials_are_refused(gateway, credentials):
    response = gateway.call("read", headers={"authorization": credentials})
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


def test_a_hash_is_not_a_key(gateway):
    assert gateway.call("read", headers=bearer(hash_key("reader"))).status_code == 401


def test_cors_admits_only_listed_origins(gateway):
    def preflight(origin):
        asked = {"origin": origin, "access-control-request-headers": "authorization"}
        return gateway.http.options("/v1/plugins/call", headers=asked).headers

    assert preflight(ORIGIN)["access-control-allow-origin"] == ORIGIN
    assert preflight(ORIGIN)["access-control-allow-headers"] == "authorization"
    assert "access-control-allow-origin" not in preflight("https://other.example")
    for key, status in (("reader", 200), ("wrong", 401)):
        response = gateway.call("read", headers={"origin": ORIGIN, **bearer(key)})
        assert response.status_code == status
        assert response.headers["access-control-allow-origin"] == ORIGIN
        assert "idempotent-replayed" in response.headers["access-control-expose-headers"]
    for origin in ("https://other.example", ORIGIN + ".other.example", "null"):
        assert gateway.call("read", headers={"origin": origin}).status_code == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"host": "rebound.example"}, 403),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 403),
        ({"host": "127.0.0.1.rebound.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": b"https://\xe9.example"}, 403),
        ({"x-forwarded-for": "127.0.0.1"}, 401),
        ({"Forwarded": "for=127.0.0.1"}, 401),
        ({"authorization": "Bearer guess"}, 401),
    ],
)
def test_with_no_auth_only_this_machine_needs_no_key(toolbox_gateway, headers, status):
    assert toolbox_gateway.call("echo", headers=headers).status_code == status


def test_with_no_auth_a_change_needs_the_generated_key(toolbox_gateway):
    assert toolbox_gateway.http.post("/api/v1/reload").status_code == 401
    forwarded = {"x-forwarded-for": "127.0.0.1", **toolbox_gateway.admin}
    assert toolbox_gateway.call("echo", headers=forwarded).status_code == 200
    for name in ("admin.key", "master.key"):
        assert (toolbox_gateway.data_dir / name).stat().st_mode & 0o077 == 0


def test_a_new_key_works_from_its_hash_until_a_reload_drops_it(start_gateway):
    made = cordis("keys", "new", "app")
    key, entry = made.stdout.strip(), made.stderr.splitlines()[-1]
    assert key not in entry
    assert cordis("keys", "hash", stdin=f"{key}\r\n").stdout.strip() in entry
    config = "server: {port: 0}\nauth:\n  keys:\n  - {name: root, key: root, admin: true}\n"
    gateway = start_gateway(config + entry, key="root")
    assert gateway.http.get("/v1/tools", headers=bearer(key)).status_code == 200
    gateway.reload(config)
    assert gateway.http.get("/v1/tools", headers=bearer(key)).status_code == 401


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("auth: {keys: [{name: a}]}", "one of `key` and `key_hash`"),
        ("auth: {keys: [{name: a, key: ' '}]}", "is empty"),
        ("auth: {keys: [{name: a, key: 密码}]}", "a header cannot carry"),
        ("auth: {keys: [{name: a, key: 'sha256:00'}]}", "under `key_hash`"),
        ("auth: {keys: [{name: a, key_hash: plain}]}", "64 hex digits"),
        ("auth: {keys: [{name: gateway, key: k}]}", "not 'gateway'"),
        ("auth: {oidc: {issuer: 'http://id.example', audience: a, allow: '*'}}", "https"),
        ("auth: {oidc: {issuer: 'https://id.example', audience: a}}", "`allow` or `grants`"),
        ("audit: {retention: 6m}", "minutes or months"),
        ("audit: {retention: none}", "ambiguous"),
        ("governance: {require: {max_retention: soon}}", "not a duration"),
    ],
)
def test_a_mistaken_setting_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "harness.yaml").write_text(f"plugins: []\n{text}")
    with pytest.raises(ConfigError, match=f"harness.yaml:2: .*{message}"):
        Config(tmp_path / "harness.yaml")


def test_check_finds_faults_across_entries_and_writes_nothing(tmp_path):
    (tmp_path / "harness.yaml").write_text(
        "auth:\n  keys:\n  - {name: a, key: same}\n  - {name: b, key: same, admin: true}\n"
        "audit: {anchor: {plugin: ledger}}"
    )
    result = cordis("check", cwd=tmp_path)
    assert "harness.yaml:4: auth.keys[1]: an earlier entry has the same key" in result.stdout
    assert "harness.yaml:5: audit.anchor: There is no plugin" in result.stdout
    assert not (tmp_path / ".cordis").exists()
