"""Calls that wait for a person."""

import contextlib
import sqlite3
import time

import httpx
import pytest

from tests.support import ways_in
from tests.support.audit_log import audit_records
from tests.support.fake_plugin import Raw
from tests.support.gateway import kind
from tests.support.metrics import Metrics
from tests.support.processes import at_once, cordis, eventually, needs
from tests.support.runs import KEYS, decide, key_of, node, reached, submit


def shown(gateway, run, who="ann"):
    return reached(gateway, run, "waiting", who=who)["run"]["approval"]


def test_a_waiting_call_survives_a_restart_and_runs_once(site):
    fixed = {"write": {"fixed": {"amount": 7}}}
    site.set("writer", approval="writes", methods=fixed)
    site.set("reader", approval="writes")
    gateway = site.start()
    assert gateway.result("read", {"tag": "r"})
    run = submit(gateway, "writer", {"tag": "w"}, headers={}, timeout_ms=1000)
    began = time.monotonic()
    assert shown(gateway, run)["calls"] == [
        {"target": "writer/write", "params": {"tag": "w", "amount": 7}}
    ]
    assert shown(gateway, run, "app")["calls"][0]["params"] == {"tag": "w"}
    assert [decide(gateway, run, who=who).status_code for who in ("app", "other")] == [403, 404]
    gateway.kill()

    gateways = [site.start("a"), site.start("b")] if site.database else [site.start()] * 2
    eventually(lambda: time.monotonic() - began > 1)
    assert site.tags == ["r"]
    racers = list(zip(gateways, ("ann", "bob"), strict=True)) * 4
    answers = at_once(lambda racer: decide(racer[0], run, who=racer[1]).status_code, racers)
    assert sorted(answers) == [200] + [409] * 7
    assert reached(gateways[1], run)["result"] == {"tag": "w", "amount": 7}
    assert site.tags == ["r", "w"]
    winner, name = racers[answers.index(200)]
    [record] = eventually(lambda: audit_records(winner.data_dir, action_type="approve"))
    assert (record["caller"], record["method"], record["detail"]) == (name, "write", {"run": run})


def test_an_approval_is_audited_before_it_is_stored(local_site):
    site = local_site
    site.set("writer", approval=True)
    gateway = site.start()
    run = submit(gateway, "writer", headers={})
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "cordis.db")) as database:
        database.execute("BEGIN IMMEDIATE")
        with pytest.raises(httpx.ReadTimeout):
            gateway.http.post(f"/v1/runs/{run}/approve", headers=key_of("ann"), timeout=0.3)
        [record] = eventually(lambda: audit_records(gateway.data_dir, action_type="intent"))
        gateway.kill()
    assert (record["caller"], record["detail"]) == ("ann", {"run": run, "action": "approve"})


def test_one_person_can_approve_on_a_gateway_with_no_keys(local_site, start_gateway):
    site = local_site
    site.set("writer", approval=True)
    gateway = start_gateway({"plugins": site.config["plugins"]})
    run = gateway.cli("call", "writer", "tag=mine", "--detach").stdout.strip()
    assert gateway.cli("runs", "approve", run).stdout == "approved\n"
    site.wait_for("mine")


def test_resources_and_prompts_are_listed_but_cannot_wait_to_be_read(start_gateway):
    server = {"protocol": "mcp", "command": [needs("mcp-server-everything")]}
    settings = {"all": True, "some": "writes"}
    plugins = [{"name": name, "approval": value, **server} for name, value in settings.items()]
    gateway = start_gateway({"plugins": plugins})

    def ask(method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return gateway.http.post("/mcp", json=message).json()

    for method in ("resources/list", "resources/templates/list", "prompts/list"):
        [items] = ask(method)["result"].values()  # and none is unlisted
        assert (
            len({"all" in item.get("uri", item.get("uriTemplate", item["name"])) for item in items})
            == 2
        )
    prompt = {"type": "ref/prompt", "name": "all__completable-prompt"}
    completed = ask(
        "completion/complete", ref=prompt, argument={"name": "department", "value": "E"}
    )
    assert completed["result"]["completion"]["values"] == ["Engineering"]
    for name in settings:
        read = ask("resources/read", uri=f"cordis://{name}/demo://resource/dynamic/text/1")
        for answer in (read, ask("prompts/get", name=f"{name}__simple-prompt")):
            if name == "all":
                assert "needs approval" in answer["error"]["message"]
                assert "`approval: writes`" in answer["error"]["message"]
            else:
                assert "result" in answer


def test_no_way_in_runs_it_unapproved(local_site):
    site = local_site
    site.set("writer", approval="$.params.amount > 100")
    site.pipeline("via-writer__write", [node("a", input_mapping="$.input")])
    gateway = site.start()
    for way in (ways_in.chat, ways_in.mcp_legacy, ways_in.mcp_modern):
        answer = way(gateway, "writer__write", {"amount": 101})
        assert answer.kind == "waiting"
        assert shown(gateway, answer.error["data"]["run"]["id"])
    for path, body in (
        ("/v1/plugins/call", {"target": "writer", "params": {"amount": 101}}),
        ("/v1/tools/writer__write/call", {"params": {"amount": "no number"}}),
        ("/api/v1/pipelines/via-writer__write/run", {"input": {}}),
    ):
        assert gateway.http.post(path, json=body).json()["run"]["status"] == "waiting"
    assert site.writer.hits == []
    for way in ways_in.WAYS_IN:
        assert way(gateway, "writer__write", {"amount": 100}).kind is None
    assert len(gateway.http.get("/v1/runs").json()["runs"]) == 6


def test_no_one_approves_their_own_call(local_site):
    site = local_site
    personal = {"name": "ann", "key": "second-key-of-the-tests", "approver": True}
    site.config["auth"] = {"keys": [*KEYS, personal]}
    site.set("writer", approval=True)
    gateway = site.start()
    for who, same in (("root", "root"), ("ann", "second")):
        run = submit(gateway, "writer", headers=key_of(who), context={"user_id": "somebody"})
        assert kind(decide(gateway, run, who=same)) == "forbidden"
        assert decide(gateway, run, "reject", "bob", reason="too dear").status_code == 200
        error = reached(gateway, run, "failed", who=who)["error"]
        assert (error["data"]["kind"], error["message"][-8:]) == ("forbidden", "too dear")
        assert decide(gateway, run, who="bob").status_code == 409
    assert site.writer.hits == []


def test_nodes_and_items_wait_while_the_rest_goes_on(local_site):
    site = local_site
    site.set("writer", approval="$.params.tag.startsWith('ask')")
    items = {"for_each": ["ask1", "free", "ask2"], "input_mapping": {"tag": "$.item"}}
    nodes = [
        node("first"),
        node("items", **items, fallback_strategy="skip"),
        node("beside", "reader", after="first"),
        node("ask_last"),
    ]
    edges = [{"from": "first", "to": "items"}, {"from": "items", "to": "ask_last"}]
    site.pipeline("inner", nodes, edges=edges)
    site.pipeline("outer", [node("in", "inner", input_mapping={}, fallback_strategy="skip")])
    gateway = site.start()
    run = submit(gateway, "outer", headers={})
    first = shown(gateway, run)
    assert sorted(call["params"]["tag"] for call in first["calls"]) == ["ask1", "ask2"]
    assert shown(gateway, run, "app")["calls"] == [{"node": "items"}] * 2
    assert site.tags == ["beside", "first", "free"]

    assert decide(gateway, run, approval_id=first["id"]).status_code == 200
    second = shown(gateway, run)
    assert [call["node"] for call in second["calls"]] == ["ask_last"]
    assert decide(gateway, run, approval_id=first["id"]).status_code == 409
    assert decide(gateway, run).status_code == 409  # it may be a repeat of the first
    unseen = gateway.cli("runs", "approve", run, "--yes", env={"CORDIS_API_KEY": KEYS[2]["key"]})
    assert (unseen.returncode, "approval_id" in unseen.stderr) == (1, True)
    assert decide(gateway, run, approval_id=second["id"]).status_code == 200
    assert reached(gateway, run)["meta"]["status"] == "success"
    assert site.tags == ["ask1", "ask2", "ask_last", "beside", "first", "free"]


def test_a_repeated_approval_passes_nothing_after_a_nested_pipeline(local_site):
    site = local_site
    site.set("writer", approval=True)
    site.pipeline("inner", [node("a")])
    site.pipeline("outer", [node("in", "inner", input_mapping={}), node("b", after="in")])
    gateway = site.start()
    run = submit(gateway, "outer", headers={})
    assert decide(gateway, run).status_code == 200
    assert [call["node"] for call in shown(gateway, run)["calls"]] == ["b"]
    assert decide(gateway, run).status_code == 409
    assert site.tags == ["a"]


def test_the_time_in_a_call_is_the_one_that_was_shown(local_site):
    site = local_site
    site.set("writer", approval=True, methods={"write": {"fixed": {"amount": "$.now"}}})
    stamped = {"input_mapping": {"tag": "string($.now)"}}
    each = {"for_each": ["x"], "input_mapping": {"tag": "$.item + string($.now)"}}
    site.pipeline("flow", [node("a", **stamped), node("b", **each)])
    gateway = site.start()
    for target in ("writer", "flow"):
        run = submit(gateway, target, headers={})
        calls = [call["params"] for call in shown(gateway, run)["calls"]]
        decide(gateway, run)
        assert reached(gateway, run, "succeeded", "waiting")["run"]["status"] == "succeeded"
        sent = [hit.params for hit in site.writer.hits[-len(calls) :]]
        assert sorted(map(str, sent)) == sorted(map(str, calls))


def test_a_patch_does_not_lift_an_approval(local_site):
    local_site.set("writer", approval="writes")
    gateway, path = local_site.start(), "/api/v1/capabilities/writer/config"
    for change in ({"idempotent": True}, {"methods": {"write": {"idempotent": True}}}):
        assert gateway.http.patch(path, json=change, headers=key_of("root")).status_code == 200
        submit(gateway, "writer", headers={})
    assert local_site.tags == []


def test_a_pipeline_that_may_write_waits_whatever_is_patched(local_site):
    site = local_site
    site.config["plugins"].append(site.reader.entry("spare"))
    site.pipeline("inner", [node("a")])
    flows = {
        "direct": node("a"),
        "nested": node("a", "inner"),
        "backed": node("a", "spare", fallback_strategy=[{"plugin": "writer"}]),
        "reading": node("a", "reader"),
    }
    for name, only in flows.items():
        site.pipeline(name, [only], approval="writes")
    gateway = site.start()

    def waiting_after(plugin, **change):
        path = f"/api/v1/capabilities/{plugin}/config"
        assert gateway.http.patch(path, json=change, headers=key_of("root")).status_code == 200
        return [name for name in flows if gateway.call(target=name).status_code == 202]

    assert waiting_after("writer", idempotent=True) == ["direct", "nested", "backed"]
    assert waiting_after("reader", fallback=[{"plugin": "writer"}]) == list(flows)
    assert site.writer.hits == []


def test_a_backup_waits_too(local_site):
    site = local_site
    site.reader.answer = lambda _: Raw(500)
    site.set("writer", approval=True)
    site.set("reader", fallback=[{"plugin": "writer"}, "empty"], retry_count=0)
    site.pipeline("flow", [node("a", "down", fallback_strategy=[{"plugin": "writer"}, "skip"])])
    site.config["plugins"].append(site.reader.entry("down", retry_count=0))
    gateway = site.start()
    for count, target in enumerate(("reader", "flow")):
        run = submit(gateway, target, {"tag": "a"}, headers={})
        assert [call["target"] for call in shown(gateway, run)["calls"]] == ["writer/write"]
        assert len(site.writer.hits) == count
        decide(gateway, run)
        assert reached(gateway, run)["meta"]["fallback"]["strategy"] == "plugin"
        assert len(site.writer.hits) == count + 1


def test_what_runs_is_what_was_shown_with_the_rights_of_now(local_site):
    site = local_site
    site.set("writer", approval=True, methods={"write": {"fixed": {"amount": 1}}})
    site.pipeline("flow", [node("old", "reader")], approval=True)
    gateway = site.start()
    changed, flow = (submit(gateway, target, headers={}) for target in ("writer", "flow"))
    revoked = submit(gateway, "writer", headers=key_of("other"))

    site.set("writer", methods={"write": {"fixed": {"amount": 2}}})
    site.pipeline("flow", [node("new", "reader")], approval=True)
    site.config["auth"] = {"keys": [key for key in KEYS if key["name"] != "other"]}
    gateway.write_config(site.config)
    assert gateway.http.post("/api/v1/reload", headers=key_of("root")).status_code == 200
    for run in (changed, flow, revoked):
        decide(gateway, run)
    assert shown(gateway, changed)["calls"][0]["params"] == {"amount": 2}
    assert reached(gateway, flow)["result"] == {"tag": "old"}
    assert reached(gateway, revoked, who="ann")["error"]["data"]["kind"] == "forbidden"
    assert site.writer.hits == []


def test_a_waiting_run_is_announced_and_expires(local_site, fake_plugin):
    site, chat = local_site, fake_plugin()
    site.config["plugins"].append(chat.entry("chat", approval="writes"))
    site.config["runs"] = {"notify": {"plugin": "chat"}, "approval_timeout": "2s"}
    site.set("writer", approval=True)
    gateway = site.start()
    run = submit(gateway, "writer", headers={})
    assert reached(gateway, run, "failed")["error"]["data"] == {"kind": "timeout"}
    [notice] = chat.hits
    assert (notice.params["run_id"], notice.params["target"]) == (run, "writer/write")
    assert decide(gateway, run).status_code == 409
    assert site.writer.hits == []
    gateway.http.headers.update(key_of("root"))
    assert Metrics(gateway)("stored_runs_ended_total", outcome="expired") == 1


def test_check_finds_faulty_settings(tmp_path):
    entries = [
        f"- {{name: p{number}, endpoint: 'http://127.0.0.1:9', approval: {setting}}}"
        for number, setting in enumerate(("write", "", "''", "writes"))
    ]
    rest = ["pipelines: [flow.yaml]"]
    (tmp_path / "harness.yaml").write_text("\n".join(["plugins:", *entries, *rest]))
    (tmp_path / "flow.yaml").write_text(
        "approval: $.context.user_id_hash != 'x'\nnodes: [{id: a, capability: p0}]"
    )
    checked = cordis("check", cwd=tmp_path)
    said = checked.stdout + checked.stderr
    assert checked.returncode != 0
    assert [f"plugins[{number}].approval" in said for number in range(4)] == [True] * 3 + [False]
    assert "$.context.user_id_hash" in said
    (tmp_path / "harness.yaml").write_text("runs: {notify: {plugin: nobody}}")
    checked = cordis("check", cwd=tmp_path)
    assert checked.returncode != 0
    assert "runs.notify" in checked.stdout + checked.stderr


def test_an_approver_does_not_see_what_it_is_denied(local_site):
    site = local_site
    limited = {"name": "lim", "key": "lim-key-of-the-tests", "approver": True, "deny": ["writer"]}
    site.config["auth"] = {"keys": [*KEYS, limited]}
    site.set("reader", approval=True)
    site.pipeline("flow", [node("a")], approval=True)
    gateway = site.start()
    seen, *hidden = (submit(gateway, target, headers={}) for target in ("reader", "flow", "flow"))
    listed = gateway.http.get("/v1/runs?limit=1", headers=key_of("lim")).json()
    assert [run["id"] for run in listed["runs"]] == [seen]
    assert decide(gateway, hidden[0], who="lim").status_code == 404


def test_a_setting_that_a_late_contract_shows_to_be_misspelt_holds_every_call(local_site):
    site = local_site
    site.set("writer", approval="has($.params.amout)")
    site.set("reader", methods={"raed": {"approval": True}})
    site.reader.describe = site.writer.describe = Raw(503)
    gateway = site.start()
    site.reader.describe = site.writer.describe = None
    for plugin in ("reader", "writer"):
        eventually(lambda p=plugin: gateway.call(target=p, params={"amount": 1}).status_code == 202)
    assert site.tags == []
