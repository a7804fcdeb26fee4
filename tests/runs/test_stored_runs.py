"""`Prefer: respond-async`, `Idempotency-Key`, and what is kept of a run."""

import sqlite3
from decimal import Decimal

from cordis_client.client import idempotency_header
from cordis_protocol import json_codec
from tests.support import ways_in
from tests.support.audit_log import audit_records
from tests.support.fake_plugin import Raw
from tests.support.gateway import kind
from tests.support.processes import at_once, eventually
from tests.support.runs import ASYNC, key_of, node, reached, submit


def listed(gateway, who="app", **query):
    answer = gateway.http.get("/v1/runs", params=query, headers=key_of(who))
    return [run["id"] for run in answer.json()["runs"]]


def test_a_run_is_accepted_read_listed_and_cancelled(site):
    site.pipeline("flow", [node("a", "reader"), node("b", after="a"), node("c", after="b")])
    gateway = site.start()
    site.hold("b")
    accepted = gateway.http.post("/api/v1/pipelines/flow/run", json={}, headers=ASYNC)
    first = accepted.json()["run"]["id"]
    assert accepted.status_code == 202
    assert accepted.json() == {"run": {"id": first, "status": "running"}}
    assert accepted.headers["location"] == f"/v1/runs/{first}"
    site.wait_for("b")

    for who, sees in (("app", True), ("other", False), ("bob", True), ("root", True)):
        status = gateway.http.get(f"/v1/runs/{first}", headers=key_of(who)).status_code
        assert (status, listed(gateway, who)) == ((200, [first]) if sees else (404, []))
    assert gateway.http.delete(f"/v1/runs/{first}", headers=key_of("other")).status_code == 404
    assert gateway.http.delete(f"/v1/runs/{first}", headers=key_of("bob")).status_code == 403
    cancelled = gateway.http.delete(f"/v1/runs/{first}").json()
    assert cancelled["run"]["status"] == "cancelled"
    assert cancelled["error"]["data"]["maybe_executed"]

    site.release("b")
    second = submit(gateway, "flow")
    ended = gateway.http.get(f"/v1/runs/{second}?wait_ms=30000").json()
    assert ended["run"]["status"] == "succeeded"
    assert site.tags == ["a", "a", "b", "b", "c"]
    keys = [hit.headers["idempotency-key"] for hit in site.writer.hits]
    assert len(set(keys)) == 3
    ordinary = gateway.call(target="flow").json()
    assert "idempotency-key" not in site.writer.hits[-1].headers
    assert ended["result"] == ordinary["result"]
    assert (ended["meta"].keys(), ended["nodes"].keys()) == (ordinary["meta"].keys(), set("abc"))
    assert gateway.http.delete(f"/v1/runs/{second}").json()["run"]["status"] == "succeeded"

    assert listed(gateway) == [second, first]
    assert listed(gateway, status="cancelled") == [first]
    assert gateway.http.get("/v1/runs?limit=1").json()["next"] == second
    assert listed(gateway, before=second) == [first]
    for query in ("?status=done", "?limit=-1", "?before=%00", f"/{first}?wait_ms=soon"):
        assert gateway.http.get(f"/v1/runs{query}").status_code == 400


def test_a_refused_call_is_not_stored_and_loads_no_database(local_site):
    site = local_site
    site.pipeline("flow", [node("a", input_mapping={"tag": "$.input.tag"})], approval=True)
    site.set("writer", require="$.params.tag != 'banned'")
    gateway = site.start(PYTHONPROFILEIMPORTTIME="1")
    for target, params, expected in (
        ("writer", {"tag": 5}, "invalid_params"),
        ("flow", {"tag": 5}, "invalid_params"),
        ("writer", {"tag": "banned"}, "forbidden"),
        ("nothing", {}, "not_found"),
    ):
        assert kind(gateway.call(params=params, target=target, headers=ASYNC)) == expected
    assert kind(gateway.call(target="writer", headers=ASYNC | key_of("bob"))) == "forbidden"
    assert gateway.call(target="writer", headers={"idempotency-key": "k" * 256}).status_code == 400
    assert gateway.result("read", {"tag": "plain"})
    assert listed(gateway) == []
    assert not list(gateway.data_dir.glob("cordis.db*"))
    assert "cordis_harness.runs" in gateway.output
    assert "sqlalchemy" not in gateway.output
    assert "dbos" not in gateway.output


def test_one_key_runs_the_tool_once(site):
    gateways = [site.start("a"), site.start("b")] if site.database else [site.start()]

    def order(number, key="order-1", tag="x", who="app", **fields):
        gateway, headers = gateways[number % len(gateways)], {"idempotency-key": key}
        return gateway.call("write", {"tag": tag}, headers=headers | key_of(who), **fields)

    answers = at_once(order, range(100), threads=100)
    assert site.tags == ["x"]
    assert {(a.status_code, a.json()["result"]["tag"]) for a in answers} == {(200, "x")}
    assert len({a.json()["meta"]["trace_id"] for a in answers}) == 1
    assert sum("idempotent-replayed" not in a.headers for a in answers) == 1

    conflict = order(0, tag="y")
    assert (conflict.status_code, kind(conflict)) == (422, "idempotency_conflict")
    assert order(0, who="other").status_code == 200
    assert order(0, context={"user_id": "someone"}).status_code == 200
    site.refused.add("no")
    assert [order(n, "order-2", "no").status_code for n in range(2)] == [422, 422]
    assert site.tags == ["no", "x", "x", "x"]

    gateways[0].kill()
    gateways[0] = site.start("a")
    assert order(0).json()["meta"]["replayed"]
    assert len(site.tags) == 4


def test_a_key_is_free_again_if_nothing_ran(local_site):
    site = local_site
    site.set("writer", max_concurrency=1, max_queue=0)
    gateway = site.start()
    site.hold("busy")
    busy = submit(gateway, "writer", {"tag": "busy"})
    site.wait_for("busy")
    headers = {"idempotency-key": "k"}
    assert kind(gateway.call("write", {"tag": "x"}, headers=headers)) == "overloaded"
    site.release("busy")
    reached(gateway, busy)
    assert gateway.result("write", {"tag": "x"}, headers=headers) == {"tag": "x"}


def test_payloads_are_exact_and_nothing_is_in_clear_on_disk(site, postgres):
    exact = (
        b'{"tag":"SECRET-OUT","n":0.12345678901234567890123,"big":123456789012345678901234567890}'
    )
    site.reader.answer = lambda _: Raw(200, b'{"jsonrpc":"2.0","id":1,"result":%b}' % exact)
    site.pipeline("flow", [node("a", "reader"), node("b", input_mapping="$.a.output")])
    site.set("writer", approval=True)
    gateway = site.start()
    headers = ASYNC | {"idempotency-key": "SECRET-KEY"}
    run = submit(gateway, "flow", {"x": "SECRET-IN"}, headers, context={"user_id": "SECRET-USER"})
    reached(gateway, run, "waiting")
    gateway.http.post(f"/v1/runs/{run}/approve", headers=key_of("ann"))
    reached(gateway, run, "succeeded")
    assert exact[1:-1] in site.writer.hits[0].body
    output = json_codec.decode(gateway.http.get(f"/v1/runs/{run}").content)["nodes"]["a"]["output"]
    assert output["n"] == Decimal("0.12345678901234567890123")
    places = [gateway.data_dir, *([postgres.directory / "data/pg_wal"] if site.database else [])]
    stored = b"".join(f.read_bytes() for place in places for f in place.rglob("*") if f.is_file())
    assert run.encode() in stored
    assert b"SECRET" not in stored


def test_limits_and_retention(local_site):
    site = local_site
    site.reader.contract["data_retention_policy"] = "0"
    site.config["runs"] = {"max_unfinished_per_principal": 1, "max_unfinished": 2}
    site.config["runs"]["retention"] = "2s"
    gateway = site.start()
    assert kind(gateway.call("read", headers=ASYNC)) == "invalid_request"
    site.hold("x")

    def start(who):
        return gateway.call("write", {"tag": "x"}, headers=ASYNC | key_of(who))

    statuses = [start(who).status_code for who in ("app", "app", "other", "root")]
    assert statuses == [202, 429, 202, 503]
    site.release("x")
    database = sqlite3.connect(gateway.data_dir / "cordis.db")

    def rows(table):
        return database.execute(f"SELECT * FROM {table}").fetchall()

    eventually(lambda: not rows("cordis_runs"))
    assert rows("cordis_run_usage") == [("", 0, 0)]
    assert rows("workflow_status") == rows("operation_outputs") == []
    database.close()
    assert start("app").status_code == 202


def test_a_contract_shortens_retention_and_the_key_still_holds(local_site):
    site = local_site
    site.writer.contract["data_retention_policy"] = "6s"
    gateway = site.start()
    headers = {"idempotency-key": "k"}
    assert gateway.result("write", {"tag": "x"}, headers=headers)
    database = sqlite3.connect(gateway.data_dir / "cordis.db")
    eventually(lambda: database.execute("SELECT payload FROM cordis_runs").fetchall() == [(None,)])
    database.close()
    assert gateway.call("write", {"tag": "x"}, headers=headers).status_code == 410
    assert site.tags == ["x"]


def test_without_its_database_a_gateway_refuses_runs_and_serves_calls(shared_site, postgres):
    site = shared_site
    site.pipeline("flow", [node("a"), node("b", after="a")])
    site.set("reader", approval="$.params.tag == 'ask'")
    gateway = site.start()
    site.hold("a")
    run = submit(gateway, "flow")
    site.wait_for("a")
    with postgres.outage(site.database):
        site.release("a")
        for headers in (ASYNC, {"idempotency-key": "k"}):
            assert kind(gateway.call("write", {"tag": "x"}, headers=headers)) == "unavailable"
        assert kind(gateway.call("read", {"tag": "ask"})) == "unavailable"
        assert gateway.result("read", {"tag": "plain"})
        assert site.tags == ["a", "plain"]
    eventually(lambda: gateway.http.get(f"/v1/runs/{run}").status_code == 200)
    reached(gateway, run, "succeeded")
    assert site.tags == ["a", "b", "plain"]


def test_a_sqlite_file_that_cannot_be_opened(local_site):
    gateway = local_site.start()
    (gateway.data_dir / "cordis.db").mkdir()
    assert kind(gateway.call("write", {"tag": "x"}, headers=ASYNC)) == "unavailable"
    assert gateway.result("write", {"tag": "plain"})
    assert local_site.tags == ["plain"]


def test_a_key_holds_for_streamed_answers_and_chat_tools(local_site):
    site = local_site
    site.pipeline("flow", [node("a")])
    gateway = site.start()
    headers = {"idempotency-key": "k", "accept": "text/event-stream"}
    first, second = (gateway.call(target="flow", headers=headers) for _ in range(2))
    assert "event: node" in first.text
    assert "event: result" in first.text
    assert 'event: result\ndata: {"result":{"tag":"a"}' in second.text
    assert ['"replayed":true' in answer.text for answer in (first, second)] == [False, True]
    assert ["idempotent-replayed" in one.headers for one in (first, second)] == [False, True]

    def execute(*tags):
        calls = [
            {"id": tag, "function": {"name": "writer__write", "arguments": {"tag": tag}}}
            for tag in tags
        ]
        return gateway.http.post("/v1/tools/execute", json={"tool_calls": calls}, headers=headers)

    first, second = execute("x", "y"), execute("x", "y")
    assert first.json()["messages"] == second.json()["messages"]
    for answer, mark in ((first, None), (second, True)):
        assert [meta.get("replayed") for meta in answer.json()["meta"]["calls"]] == [mark] * 2
        assert answer.headers.get("idempotent-replayed") == (mark and "true")
    for others in ("z", "x", "xyz"):
        assert kind(execute(*others)) == "idempotency_conflict"
    assert site.tags == ["a", "x", "y"]


def test_a_key_holds_over_mcp(local_site):
    gateway = local_site.start()

    def call(tag, meta=None, headers=None):
        return ways_in.mcp_legacy(gateway, "writer__write", {"tag": tag}, meta, headers)

    header, own = {"idempotency-key": '"k"'}, "cordis/idempotency_key"
    assert "replayed" not in call("a", headers=header).meta
    assert call("a", headers=header).meta["replayed"]
    assert call("a", {own: "k"}).meta["replayed"]
    assert call("b", headers=header).kind == "idempotency_conflict"
    assert call("c", {own: "other"}, header).kind is None
    assert call("d", {own: 5}).kind == "invalid_request"
    assert local_site.tags == ["a", "c"]


def test_a_quoted_key_is_the_text_within_its_quotes(local_site):
    gateway = local_site.start()

    def call(key):
        return gateway.call(target="writer", headers={"idempotency-key": key})

    assert kind(call('""')) == "invalid_request"
    assert "replayed" not in call('a"b\\').json()["meta"]
    assert call(r'"a\"b\\"').json()["meta"]["replayed"]
    assert call(idempotency_header('a"b\\')["idempotency-key"]).json()["meta"]["replayed"]


def test_a_revoked_key_stops_its_run(local_site):
    site = local_site
    site.pipeline("flow", [node("a"), node("b", after="a")])
    gateway, root = site.start(), key_of("root")
    key = gateway.http.post("/api/v1/keys", json={"name": "brief"}, headers=root).json()["key"]
    site.hold("a")
    run = submit(gateway, "flow", headers=ASYNC | {"authorization": f"Bearer {key}"})
    site.wait_for("a")
    assert gateway.http.delete("/api/v1/keys/brief", headers=root).status_code == 200
    site.release("a")
    error = reached(gateway, run, "failed", who="root")["error"]["data"]
    assert (error["kind"], error["maybe_executed"]) == ("forbidden", True)
    assert site.tags == ["a"]


def test_a_lost_database_does_not_use_up_a_plugins_slots(shared_site, postgres):
    site = shared_site
    site.pipeline("flow", [node("a", "reader"), node("b", after="a")])
    site.set("writer", max_concurrency=1)
    gateway = site.start()
    site.hold("a")
    run = submit(gateway, "flow")
    site.wait_for("a")
    with postgres.outage(site.database):
        site.release("a")
        eventually(lambda: audit_records(gateway.data_dir, node_id="a"))
        assert gateway.result("write", {"tag": "plain"})
    eventually(lambda: gateway.http.get(f"/v1/runs/{run}").status_code == 200)
    reached(gateway, run, "succeeded")
    assert site.tags == ["a", "b", "plain"]
