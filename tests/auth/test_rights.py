"""`deny`, `expires` and `require`, on every way in, and for nodes and backups."""

import json
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from cordis_harness.app.check import check
from cordis_harness.config.harness import Config
from cordis_protocol.findings import ConfigError
from cordis_runtime.ports import free_port
from tests.support import ways_in
from tests.support.audit_log import audit_records
from tests.support.fake_plugin import OPEN_CONTRACT, FakePlugin, Raw
from tests.support.gateway import Gateway, kind
from tests.support.nginx import nginx_command
from tests.support.processes import eventually
from tests.support.upstreams import ScriptedMcp

SECRET = "open-sesame"
PAYMENT = {"type": "object", "properties": {"amount": {}, "code": {}}}
PIPELINES = {
    "via-own__delete_all": """nodes: [{id: a, capability: own/read},
        {id: b, capability: own/delete_all}]""",
    "outer": "nodes: [{id: a, capability: via-own__delete_all}]",
    "spare": """nodes: [{id: a, capability: broken/work,
        fallback_strategy: [{plugin: own, method: delete_all}]}]""",
    "via-bank__pay": """nodes: [{id: a, capability: bank/pay, input_mapping: $.input,
        fallback_strategy: [{plugin: own, method: read}]}]""",
    "guarded": """{require: $.params.n > 1,
        nodes: [{id: a, capability: own/read, input_mapping: {n: $.n}}]}""",
    "around": "nodes: [{id: a, capability: guarded, input_mapping: {n: $.n}}]",
}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def run(gateway, pipeline, key="app", **given):
    path = f"/api/v1/pipelines/{pipeline}/run"
    return gateway.http.post(path, json={"input": given}, headers=bearer(key))


@pytest.fixture(scope="module")
def plugins():
    plugins = {
        "own": FakePlugin(methods=[OPEN_CONTRACT | {"name": n} for n in ("read", "delete_all")]),
        "bank": FakePlugin(name="pay", input_schema=PAYMENT, idempotent=True),
        "broken": FakePlugin(lambda params: Raw(500), idempotent=True),
    }
    yield plugins
    for plugin in plugins.values():
        plugin.stop()


@pytest.fixture(scope="module")
def gateway(plugins, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rights")
    for name, text in PIPELINES.items():
        (directory / f"{name}.flow").write_text(text)
    sturdy = {"retry_count": 0, "circuit_breaker": {"failure_threshold": 1000}}
    bank = plugins["bank"].entry(
        "bank",
        require="$.params.code == '${CODE}'",
        methods={"pay": {"require": "$.params.amount <= 100"}},
        fallback=[{"value": "covered"}],
    )
    entries = [
        plugins["own"].entry("own"),
        bank,
        plugins["broken"].entry("broken", **sturdy),
        plugins["broken"].entry(
            "to-own", fallback=[{"plugin": "own", "method": "delete_all"}], **sturdy
        ),
        plugins["broken"].entry("to-bank", fallback=[{"plugin": "bank"}], **sturdy),
    ]
    keys = [
        {"name": "app", "key": "app", "deny": ["own/delete_*"]},
        {"name": "narrow", "key": "narrow", "allow": ["to-*"], "deny": ["own/*", "onw"]},
        {"name": "root", "key": "root", "admin": True, "expires": "2999-01-01"},
        {"name": "old", "key": "old", "expires": "2020-01-01T08:00:00+08:00"},
    ]
    config = {"auth": {"keys": keys}, "plugins": entries, "pipelines": ["*.flow"]}
    gateway = Gateway(directory, config, key="app", env={"CODE": SECRET})
    yield gateway
    gateway.stop()


@pytest.fixture
def hits(plugins):
    """The methods that `own` and `bank` have been called with in this test."""
    for plugin in plugins.values():
        plugin.hits.clear()
    return lambda: [hit.method for name in ("own", "bank") for hit in plugins[name].hits]


@pytest.mark.parametrize("way_in", ways_in.WAYS_IN)
def test_deny_wins_on_every_way_in(gateway, hits, way_in):
    assert way_in(gateway, "own__delete_all", {}).kind in ("forbidden", "not_found")
    assert hits() == []


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/v1/capabilities", None),
        ("/api/v1/pipelines", None),
        ("/v1/tools", None),
        ("/openapi.json", None),
        ("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
        ("/v1/plugins/call", {"plugin": "own", "method": "delet_all"}),
        ("/v1/plugins/call", {"method": "delet_all"}),
        ("/v1/tools/own__delet_all/call", {}),
    ],
)
def test_what_is_denied_is_in_no_listing_or_suggestion(gateway, path, body):
    def answer(key):
        method = "GET" if body is None else "POST"
        return gateway.http.request(method, path, json=body, headers=bearer(key)).text

    assert "delete_all" in answer("root")
    assert "delete_all" not in answer("app")


def test_a_pipeline_with_a_denied_node_does_not_start(gateway, hits):
    for refused in (run(gateway, "outer"), gateway.call(target="outer")):
        assert kind(refused) == "forbidden" and "delete" not in refused.text
    assert hits() == []
    assert run(gateway, "outer", "root").status_code == 200


def test_a_denied_node_counts_while_its_plugin_is_down(start_gateway, plugins, hits, tmp_path):
    (tmp_path / "p.flow").write_text(
        "nodes: [{id: a, capability: own/read}, {id: b, capability: down/wipe}]"
    )
    down = {"name": "down", "endpoint": f"http://127.0.0.1:{free_port()}"}
    auth = {"keys": [{"name": "app", "key": "app", "deny": ["down/wipe"]}]}
    gateway = start_gateway(
        plugins["own"].entry("own"), down, auth=auth, pipelines=["p.flow"], key="app"
    )
    assert kind(run(gateway, "p")) == "forbidden" and hits() == []
    assert gateway.http.get("/api/v1/pipelines").json() == []


@pytest.mark.parametrize("key", ["app", "narrow"])
def test_a_denied_backup_is_passed_over(gateway, hits, key):
    refused = gateway.call(plugin="to-own", headers=bearer(key))
    assert kind(refused) == "plugin_error" and "delete" not in refused.text
    assert run(gateway, "spare").status_code == 502
    assert hits() == []
    assert gateway.call(plugin="to-own", headers=bearer("root")).status_code == 200
    assert run(gateway, "spare", "root").status_code == 200
    assert hits() == ["delete_all"] * 2


def test_a_change_to_deny_alone_is_announced(start_gateway, plugins):
    def config(*deny):
        keys = [{"name": "a", "key": "a", "deny": deny}, {"name": "b", "key": "b", "admin": True}]
        return {"auth": {"keys": keys}, "plugins": [plugins["own"].entry("own")]}

    gateway = start_gateway(config(), key="b")

    def stream(key):
        return gateway.http.stream(
            "GET", "/mcp", headers=bearer(key) | {"accept": "text/event-stream"}, timeout=10
        )

    with stream("b"), stream("a") as notices:  # the first fills the cache for the same `allow`
        assert gateway.reload(config("own/read")).status_code == 200
        assert any("list_changed" in line for line in notices.iter_lines())


def test_a_pattern_that_matches_nothing_is_logged(gateway):
    gateway.wait_until(lambda: "'onw' matches no plugin, method or pipeline" in gateway.output)
    assert gateway.output.count("matches no plugin") == 1


def test_a_key_stops_when_it_expires(gateway, start_gateway):
    assert "has expired" in gateway.call("read", headers=bearer("old")).json()["error"]["message"]

    def config(expires):
        return {"auth": {"keys": [{"name": "a", "key": "a", "admin": True, "expires": expires}]}}

    own = start_gateway(config("2999-01-01"), key="a")
    assert own.reload(config((datetime.now(UTC) + timedelta(seconds=1)).isoformat())).is_success
    own.wait_until(lambda: own.http.get("/v1/tools").status_code == 401)


@pytest.mark.parametrize("way_in", ways_in.WAYS_IN)
def test_every_rule_must_hold_on_every_way_in(gateway, hits, way_in):
    for params in (
        {"amount": 101, "code": SECRET},
        {"amount": 1, "code": "guess"},
        {"amount": "1", "code": SECRET},
        {"amount": None, "code": SECRET},
        {"code": SECRET},
    ):
        answer = way_in(gateway, "bank__pay", params)
        assert answer.kind == "forbidden" and not answer.maybe_executed
        assert SECRET not in json.dumps(answer.error)
    assert hits() == []  # and neither the plugin's fallback nor the node's backup has answered
    assert way_in(gateway, "bank__pay", {"amount": 100, "code": SECRET}).error is None
    assert hits() == ["pay"]
    assert SECRET not in gateway.output


def test_a_refusal_is_audited(gateway):
    trace_id = gateway.call("pay", {"amount": 500}).json()["meta"]["trace_id"]
    [record] = audit_records(gateway.data_dir, trace_id=trace_id)
    assert (record["status"], record["error"], record["method"]) == ("REFUSED", "forbidden", "pay")


def test_a_rule_holds_for_a_backup(gateway, hits):
    def call(amount):
        params = {"amount": amount, "code": SECRET}
        return gateway.call(plugin="to-bank", params=params, headers=bearer("narrow"))

    assert kind(call(101)) == "plugin_error" and hits() == []
    assert call(100).status_code == 200 and hits() == ["pay"]


def test_no_backup_answers_for_a_call_that_never_came_to_its_rule(
    start_gateway, fake_plugin, tmp_path
):
    schema = {"type": "object", "properties": {"amount": {}, "note": {"type": "string"}}}
    bank = fake_plugin(lambda params: Raw(500), name="pay", input_schema=schema, idempotent=True)
    spare = fake_plugin(name="pay")
    pay = "{id: b, capability: bank, input_mapping: $.input, fallback_strategy: [{plugin: spare}]}"
    (tmp_path / "alone.flow").write_text(f"nodes: [{pay}]")
    (tmp_path / "after.flow").write_text(
        f"nodes: [{{id: a, capability: bank, input_mapping: {{amount: 1}}}}, {pay}]\n"
        "edges: [{from: a, to: b}]"
    )
    ruled = {"methods": {"pay": {"require": "$.params.amount <= 100"}}}
    down = {"name": "down", "endpoint": f"http://127.0.0.1:{free_port()}", **ruled}
    gateway = start_gateway(
        bank.entry("bank", retry_count=0, **ruled),
        spare.entry("spare"),
        down | {"fallback": [{"plugin": "spare"}]},
        pipelines=["*.flow"],
    )
    much = {"amount": 500}
    refused = [
        gateway.call(target="alone", params=much | {"note": 1}),
        gateway.call(target="after", params=much),
        gateway.call(plugin="down", params=much),
        gateway.call("other", much, plugin="down"),
    ]
    assert [one.is_success for one in refused] == [False] * 4 and spare.hits == []
    assert gateway.call(target="alone", params={"amount": 5}).is_success
    assert gateway.call("pay", {"amount": 5}, plugin="down").is_success
    assert len(spare.hits) == 2


@pytest.fixture(scope="module")
def nesting(plugins, tmp_path_factory):
    """Pipelines that are backups, and backups of pipelines, each two deep."""
    directory = tmp_path_factory.mktemp("nesting")
    noted = {"type": "object", "properties": {"amount": {}, "note": {"type": "string"}}}
    bank = FakePlugin(name="pay", input_schema=noted, idempotent=True)

    def flow(name, capability, *backups, **settings):
        node = {"id": "a", "capability": capability, "input_mapping": "$.input"}
        nodes = [node | {"fallback_strategy": list(backups)}]
        (directory / f"{name}.flow").write_text(json.dumps({"nodes": nodes, **settings}))

    sturdy = {"retry_count": 0, "circuit_breaker": {"failure_threshold": 1000}}
    entries = [plugins["own"].entry("own"), plugins["broken"].entry("broken", **sturdy)]
    entries.append(bank.entry("bank", require="$.params.amount <= 100"))
    ends = {"denied": "own/delete_all", "paying": "bank", "guarded": "own/read"}
    for name, capability in ends.items():
        flow(
            name, capability, **({"require": "$.params.amount <= 100"} if name == "guarded" else {})
        )
        flow(f"{name}-outer", name)
        backup = {"plugin": f"{name}-outer"}
        flow(f"node-to-{name}", "broken", backup)
        flow(f"from-{name}", f"{name}-outer", {"plugin": "own", "method": "read"})
        entries.append(plugins["broken"].entry(f"plugin-to-{name}", fallback=[backup], **sturdy))
    keys = [{"name": "app", "key": "app", "deny": ["own/delete_*"]}, {"name": "all", "key": "all"}]
    config = {"auth": {"keys": keys}, "plugins": entries, "pipelines": ["*.flow"]}
    gateway = Gateway(directory, config, key="app")
    yield gateway, bank
    gateway.stop()
    bank.stop()


@pytest.mark.parametrize("start", ["node", "plugin"])
@pytest.mark.parametrize("end", ["denied", "paying", "guarded"])
def test_rights_hold_within_a_backup_that_is_a_pipeline(nesting, hits, start, end):
    (gateway, bank), target = nesting, f"{start}-to-{end}"
    bank.hits.clear()
    refused = gateway.call(target=target, params={"amount": 500})
    assert kind(refused) == "plugin_error" and hits() + bank.hits == []
    assert "delete" not in refused.text and "outer" not in refused.text
    assert gateway.call(target=target, params={"amount": 5}, headers=bearer("all")).is_success
    assert len(hits() + bank.hits) == 1


@pytest.mark.parametrize("params", [{"amount": 500}, {"amount": 500, "note": 1}])
@pytest.mark.parametrize("end", ["denied", "paying", "guarded"])
def test_no_backup_answers_for_a_pipeline_with_a_refusal_within(nesting, hits, end, params):
    assert not nesting[0].call(target=f"from-{end}", params=params).is_success
    assert hits() == []
    eventually(lambda: "no backup or cache answers" in nesting[0].output)


@pytest.mark.parametrize("pipeline", ["guarded", "around"])
def test_a_rule_holds_for_a_pipeline(gateway, hits, pipeline):
    assert kind(run(gateway, pipeline, n=1)) == "forbidden" and hits() == []
    assert run(gateway, pipeline, n=2).status_code == 200


def test_patch_cannot_touch_a_rule(gateway):
    def patch(changes):
        return gateway.http.patch(
            "/api/v1/capabilities/bank/config", json=changes, headers=bearer("root")
        )

    for rule in (None, "true"):
        assert patch({"require": rule}).status_code == 400
        assert patch({"methods": {"pay": {"require": rule}}}).status_code == 400
    for changes in ({"methods": {"pay": {"timeout_ms": 9000}}}, {"methods": {"pay": None}}):
        changed = patch(changes)
        assert changed.status_code == 200 and SECRET not in changed.text
        assert kind(gateway.call("pay", {"amount": 101, "code": SECRET})) == "forbidden"


def test_a_reload_changes_a_rule_and_keeps_the_last_for_a_bad_one(start_gateway, plugins):
    def config(rule):
        return {"plugins": [plugins["bank"].entry("bank", require=rule)]}

    gateway = start_gateway(config("$.params.code == $.caller.user"))
    assert kind(gateway.call("pay", {"code": None})) == "forbidden"  # no user equals nothing
    assert gateway.call("pay", {"code": "u"}, context={"user_id": "u"}).status_code == 200
    assert gateway.reload(config("$.params.code")).status_code == 200
    assert "did you mean 'code'" in gateway.reload(config("!has($.params.cod)")).text
    assert [gateway.call("pay", {"code": c}).status_code for c in (True, 1, "true")] == [
        200,
        403,
        403,
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {"require": "!has($.params.amuont)"},
        {"methods": {"pay": {"require": "!has($.params.amuont)"}}},
        {"methods": {"pya": {"require": "false"}}},
    ],
)
def test_a_rule_that_a_late_contract_shows_to_be_misspelt_refuses(
    start_gateway, plugins, hits, settings
):
    gateway = start_gateway(plugins["bank"].entry("bank", **settings))
    assert kind(gateway.call("pay", {"amount": 1})) == "forbidden" and hits() == []
    gateway.wait_until(lambda: "calls are refused until a rule is fixed" in gateway.output)


async def findings_of(directory, text):
    (directory / "harness.yaml").write_text(text)
    try:
        found = await check(Config(directory / "harness.yaml", {}), {})
    except ConfigError as error:
        found = error.findings
    return [(f.file.name, f.line, f.is_fault, f.message) for f in found]


@pytest.mark.parametrize(
    ("setting", "is_fault", "says"),
    [
        ('allow: [own, "!own/delete_*"]', True, "looks like a negation"),
        ("allow: [own, !own/delete_all]", True, "starts with !"),
        ("allow: [own, -own/delete_*]", True, "looks like a negation"),
        ("allow: [own, not own/read]", True, "looks like a negation"),
        ('allow: ["own/!(delete*)"]', True, "looks like a negation"),
        ('deny: ["own/[^r]*"]', True, "looks like a negation"),
        ("deny: own/read, own/delete_all", True, "can match nothing"),
        ("allow:", True, "this is empty"),
        ('allow: ["own/"]', False, "can match nothing"),
        ("deny: [delete_*]", False, "did you mean '*/delete_*'"),
        ("deny: [own__delete_all]", False, "did you mean 'own/delete_all'"),
        ("deny: [own/Delete_all]", False, "did you mean 'own/delete_all'"),
        ("expires: 2020-01-01", False, "has expired"),
    ],
)
async def test_a_mistake_in_a_key_is_told_with_its_line(tmp_path, plugins, setting, is_fault, says):
    entry = json.dumps(plugins["own"].entry("own"))
    text = f"plugins: [{entry}]\nauth:\n  keys:\n  - name: a\n    key: a\n"
    [found] = await findings_of(tmp_path, f"{text}    {setting}\n")
    assert found[:3] == ("harness.yaml", 6, is_fault) and says in found[3]


@pytest.mark.parametrize("expires", ["soon", "2027-03-01T18:00", "01/03/2027", '""'])
async def test_an_unclear_expiry_is_refused(tmp_path, expires):
    [found] = await findings_of(
        tmp_path, f"auth:\n  keys: [{{name: a, key: a, expires: {expires}}}]"
    )
    assert found[1:3] == (2, True) and "`expires`" in found[3]


@pytest.mark.parametrize("holder", ["plugin", "method", "pipeline"])
@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ("", "this is empty"),
        ('" "', "this is empty"),
        ("$.params.amount = 1", "write =="),
        ("$.amount < 1", "there is no `$.amount` here"),
        ("$.params.amuont < 1", "did you mean 'amount'"),
        ('"!has($.params.amuont)"', "did you mean 'amount'"),
        ("$.caller.groups == []", "only `name`, `user` and `claims`"),
        ("$.context.caller == 'a'", "could forge"),
        ("'size($.params) > 1 ? true : false'", None),
        ("\"'yes'\"", "true or false"),
        ("$.now < timestamp('2999-01-01T00:00:00Z') && $.context.output == 1", None),
    ],
)
async def test_a_bad_rule_is_refused_with_its_line(tmp_path, plugins, holder, rule, says):
    text = f"pipelines: [p.flow]\nplugins:\n- name: bank\n  endpoint: {plugins['bank'].url}\n"
    text += {
        "plugin": f"  require: {rule}",
        "method": f"  methods:\n    pay:\n      require: {rule}",
    }.get(holder, "")
    flow = "nodes: [{id: a, capability: bank, input_mapping: {amount: $.amount}}]\n"
    (tmp_path / "p.flow").write_text(flow + (f"require: {rule}" if holder == "pipeline" else ""))
    found = await findings_of(tmp_path, text)
    place = {
        "plugin": ("harness.yaml", 5),
        "method": ("harness.yaml", 7),
        "pipeline": ("p.flow", 2),
    }
    assert [one[:3] for one in found] == ([(*place[holder], True)] if says else [])
    assert not says or says in found[0][3]


def test_what_a_rule_has_read_is_not_coerced_further_on(start_gateway, fake_plugin, tmp_path):
    typed = {
        "type": "object",
        "properties": {"force": {"type": "boolean"}, "n": {"type": "integer"}},
    }
    strict, broken = (
        fake_plugin(input_schema=typed),
        fake_plugin(lambda _: Raw(500), idempotent=True),
    )
    rule = "$.params.force != true"
    flows = {
        "inner": {"capability": "strict"},
        "untyped": {"capability": "inner"},
        "spare": {"capability": "broken", "fallback_strategy": [{"plugin": "strict"}]},
        "open": {"capability": "alone", "fallback_strategy": [{"plugin": "strict"}]},
    }
    for name, node in flows.items():
        flow = {"nodes": [{"id": "a", "input_mapping": "$.input", **node}]}
        if name == "open":
            flow |= {"input_schema": {"type": "object"}}
        elif name != "inner":
            flow |= {"require": rule, "input_schema": {"type": "object"}}
        (tmp_path / f"{name}.flow").write_text(json.dumps(flow))
    sturdy = {"retry_count": 0, "circuit_breaker": {"failure_threshold": 1000}}
    gateway = start_gateway(
        strict.entry("strict", coerce=True),
        broken.entry("broken", **sturdy),
        broken.entry("alone", require=rule, **sturdy),
        broken.entry("ruled", require=rule, fallback=[{"plugin": "strict"}], **sturdy),
        pipelines=["*.flow"],
    )
    for target in ("untyped", "spare", "ruled", "open"):
        for force in (True, "true", " true\n"):
            assert not gateway.call(target=target, params={"force": force}).is_success
        assert strict.hits == []
    for target in ("untyped", "spare", "ruled", "open"):
        passed = gateway.result(target=target, params={"force": False, "n": "5"})
        assert passed == {"force": False, "n": 5}
    assert gateway.result(target="inner", params={"force": "true"}) == {"force": True}


async def test_a_bad_rule_does_not_show_its_variables(tmp_path, plugins):
    entry = plugins["bank"].entry("bank", require="$.params.code == ${CODE:-open}sesame")
    [found] = await findings_of(tmp_path, json.dumps({"plugins": [entry]}))
    assert "unknown name" in found[3] and "opensesame" not in found[3]


def test_with_no_auth_the_clients_of_a_bare_proxy_need_the_key(
    toolbox_gateway, start_process, tmp_path
):
    port = free_port()
    server = (
        f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {toolbox_gateway.url}; }} }}"
    )
    proxy = start_process(nginx_command(tmp_path, server), port=port)
    with httpx.Client(base_url=proxy.url, trust_env=False) as client:
        assert client.post("/v1/plugins/call", json={"method": "echo"}).status_code == 401
        assert client.get("/v1/tools", headers=toolbox_gateway.admin).status_code == 200
        assert client.get("/health").status_code == 200
    assert toolbox_gateway.call("echo", headers={"connection": "close"}).status_code == 200


@pytest.mark.parametrize(
    "header",
    ["X-Forwarded-Email", "X-Original-Host", "X-Envoy-Internal", "CF-Ray", "Tailscale-User-Login"],
)
def test_with_no_auth_any_proxys_header_needs_the_key(toolbox_gateway, header):
    assert toolbox_gateway.http.get("/v1/tools", headers={header: "1"}).status_code == 401
    assert toolbox_gateway.http.get("/v1/tools", headers={"x-request-id": "1"}).status_code == 200


def test_a_key_with_a_deny_is_no_admin(start_gateway, plugins):
    key = {"name": "half", "key": "half", "admin": True, "deny": ["own/delete_*"]}
    gateway = start_gateway(plugins["own"].entry("own"), auth={"keys": [key]}, key="half")
    paths = ["dashboard/targets", "dashboard/traces", "capabilities/own/config", "keys"]
    for path in ("/metrics", *(f"/api/v1/{path}" for path in paths)):
        refused = gateway.http.get(path)
        assert refused.status_code == 403 and "`deny`" in refused.text
    assert gateway.call("read").is_success
    assert "no admin rights" in gateway.cli("check").stdout


def test_a_page_behind_a_proxy_is_challenged_for_its_key(gateway):
    page = {"origin": "https://tools.example", "sec-fetch-site": "same-origin"}
    refused = httpx.get(f"{gateway.url}/v1/tools", headers=page, trust_env=False)
    assert (refused.status_code, refused.headers.get("www-authenticate")) == (401, "Bearer")


def test_with_no_auth_a_published_gateway_needs_the_key(start_gateway):
    gateway = start_gateway({"server": {"public_url": "https://tools.example"}})
    assert gateway.http.get("/v1/tools").status_code == 401
    own_page = gateway.admin | {"origin": "https://tools.example"}
    assert gateway.http.get("/v1/tools", headers=own_page).status_code == 200


def test_deny_and_rules_hold_in_search_mode(gateway, hits):
    def use(tool, key="app", **arguments):
        params = {"name": tool, "arguments": arguments}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return gateway.http.post("/mcp?mode=search", json=message, headers=bearer(key)).text

    assert "delete_all" in use("search_tools", "root", query="delete")
    assert "delete_all" not in use("search_tools", query="delete")
    use("call_tool", name="own__delete_all", arguments={})
    assert "A rule" in use("call_tool", name="bank__pay", arguments={"amount": 101, "code": SECRET})
    assert hits() == []
    use("call_tool", "root", name="own__delete_all", arguments={})
    assert hits() == ["delete_all"]


def test_a_plugins_rule_covers_its_resources_and_prompts(start_gateway):
    server = ScriptedMcp()
    server.greeting = {"capabilities": {"tools": {}, "resources": {}, "prompts": {}}}
    try:
        gateway = start_gateway(server.entry(require="$.caller.name == 'nobody'"))
        for method, params in (("resources/read", {"uri": "note://a"}), ("prompts/list", {})):
            before = len(server.sent(method))
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            assert kind(gateway.http.post("/mcp", json=message)) == "forbidden"
            assert len(server.sent(method)) == before
    finally:
        server.stop()
