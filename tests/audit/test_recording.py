"""What a real gateway records."""

import contextlib
import json
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from http.client import HTTPConnection

import httpx
import jwt
import psutil
import pytest

from tests.support.audit_chain import is_intact
from tests.support.audit_log import audit_files, audit_records
from tests.support.fake_plugin import FakePlugin, Raw, rpc_error
from tests.support.gateway import Gateway, kind
from tests.support.processes import cordis
from tests.support.steady_calls import steady_calls, wait_for_more


def records_of(gateway, response):
    return audit_records(gateway.data_dir, trace_id=response.json()["meta"]["trace_id"])


@pytest.fixture(scope="module")
def plugin():
    def answer(params):
        scripted = {"crash": Raw(500), "refuse": rpc_error(7), "lie": []}
        return plugin.hang() if "hang" in params else scripted.get(params.get("do"), params)

    plugin = FakePlugin(
        answer,
        output_schema={"type": "object"},
        audit_log_schema=["trace_id", "execution_duration_ms"],
    )
    yield plugin
    plugin.stop()


@pytest.fixture(scope="module")
def gateway(plugin, tmp_path_factory):
    backup = FakePlugin(lambda params: {"from": "backup"})
    patient = {"circuit_breaker": {"failure_threshold": 1000}, "retry_count": 0}
    config = {
        "auth": {
            "keys": [
                {"name": "app", "key": "app-key"},
                {"name": "ops", "key": "ops-key", "admin": True},
            ]
        },
        "plugins": [
            plugin.entry(**patient),
            plugin.entry("covered", idempotent=True, fallback=[{"plugin": "backup"}], **patient),
            backup.entry("backup"),
        ],
        "audit": {"checkpoint_interval_s": 0.1},
    }
    gateway = Gateway(tmp_path_factory.mktemp("audited"), config, key="app-key")
    yield gateway
    gateway.stop()
    backup.stop()
    assert is_intact(gateway.data_dir)


def test_a_call_has_its_record_when_its_answer_arrives(gateway, plugin):
    context = {"user_id": "alice@example.com"}
    response = gateway.call("work", {"text": "a payload"}, plugin="fake", context=context)
    [record] = records_of(gateway, response)
    claims = jwt.decode(plugin.hits[-1].token, options={"verify_signature": False})
    assert (
        record.items()
        >= {
            "action_type": "call",
            "status": "SUCCESS",
            "caller": "app",
            "user_id_hash": claims["user_id_hash"],
            "node_id": None,
            "capability_id": "fake",
            "method": "work",
            "input_size_bytes": len('{"text":"a payload"}'),
            "execution_duration_ms": record["duration_ms"],
        }.items()
    )
    start, end = (datetime.fromisoformat(record[name]) for name in ("start_time", "end_time"))
    assert (end - start).total_seconds() * 1000 == pytest.approx(record["duration_ms"], abs=0.01)
    assert record["output_size_bytes"] > len("a payload")
    assert "payload" not in json.dumps(record) and "alice" not in json.dumps(record)


@pytest.mark.parametrize(
    ("name", "do", "expected"),
    [
        ("fake", "crash", [("call", "fake", "ERROR", "plugin_error")]),
        ("fake", "refuse", [("call", "fake", "DECLINED", "plugin_error")]),
        ("absent", None, [("refusal", None, "REFUSED", "not_found")]),
        (
            "fake",
            "lie",
            [
                ("violation", "fake", "CONTRACT_VIOLATION", None),
                ("call", "fake", "ERROR", "contract_violation"),
            ],
        ),
        (
            "covered",
            "crash",
            [("call", "backup", "SUCCESS", None), ("call", "covered", "FALLBACK", "plugin_error")],
        ),
    ],
)
def test_each_outcome_is_recorded_as_what_it_was(gateway, name, do, expected):
    records = records_of(gateway, gateway.call("work", {"do": do}, plugin=name))
    fields = ("action_type", "capability_id", "status", "error")
    assert [tuple(map(record.get, fields)) for record in records] == expected


def test_a_caller_who_leaves_is_recorded(gateway, plugin):
    hits = len(plugin.hits)
    body = json.dumps({"plugin": "fake", "params": {"hang": True}})
    with contextlib.closing(HTTPConnection("127.0.0.1", gateway.port)) as connection:
        connection.request("POST", "/v1/plugins/call", body, {"authorization": "Bearer app-key"})
        gateway.wait_until(lambda: len(plugin.hits) > hits)
    [record] = gateway.wait_until(lambda: audit_records(gateway.data_dir, status="CANCELLED"))
    assert record["maybe_executed"]


def test_admin_actions_and_attempts_at_them_are_recorded(gateway):
    admin = {"authorization": "Bearer ops-key"}
    [denied] = records_of(gateway, gateway.http.post("/api/v1/reload"))
    assert (denied["caller"], denied["error"]) == ("app", "forbidden")
    gateway.http.post("/api/v1/reload", headers=admin)
    for timeout in (20_000, "soon"):
        path = "/api/v1/capabilities/backup/config"
        gateway.http.patch(path, json={"timeout_ms": timeout}, headers=admin)
    records = audit_records(gateway.data_dir, caller="ops")
    assert [(r["action_type"], r["capability_id"], r["status"]) for r in records] == [
        ("reload", None, "SUCCESS"),
        ("patch", "backup", "SUCCESS"),
        ("patch", "backup", "ERROR"),
        ("refusal", None, "REFUSED"),
    ]


def test_strangers_are_counted_and_not_recorded_one_by_one(gateway):
    responses = [gateway.call("work", headers={"authorization": "Bearer no"}) for _ in range(50)]

    def counted():
        records = audit_records(gateway.data_dir, action_type="refusals")
        return sum(record["detail"].get("unauthenticated", 0) for record in records)

    gateway.wait_until(lambda: counted() == 50)
    assert records_of(gateway, responses[0]) == []


def test_keyless_local_refusals_are_bounded(start_gateway, plugin):
    gateway = start_gateway(plugin.entry())
    for _ in range(100):
        gateway.call("absent")
    gateway.stop()
    [counts] = audit_records(gateway.data_dir, action_type="refusals")
    assert len(audit_records(gateway.data_dir, action_type="refusal")) == 60
    assert counts["detail"] == {"not_found": 40}


def test_a_keys_flood_of_refusals_is_counted_under_its_name_and_hides_no_other(
    start_gateway, plugin
):
    keys = [{"name": name, "key": name, "rate_limit": 0.001} for name in ("loud", "quiet")]
    gateway = start_gateway(plugin.entry(), auth={"keys": keys}, key="loud")
    statuses = [gateway.call("work").status_code for _ in range(201)]
    assert statuses == [200] + [429] * 200
    forbidden = gateway.http.post("/api/v1/reload")
    other = [gateway.call("work", headers={"authorization": "Bearer quiet"}) for _ in range(2)]
    gateway.stop()
    [counts] = audit_records(gateway.data_dir, action_type="refusals")
    assert (counts["caller"], counts["detail"]) == ("loud", {"rate_limited": 140})
    assert len(audit_records(gateway.data_dir, caller="loud", error="rate_limited")) == 60
    assert records_of(gateway, forbidden) and records_of(gateway, other[1])


def test_an_intent_is_on_record_before_the_plugin_acts(start_gateway, fake_plugin):
    plugin = fake_plugin(lambda _: len(audit_records(gateway.data_dir, action_type="intent")))
    gateway = start_gateway(
        plugin.entry("writes"), plugin.entry("reads", idempotent=True), audit={"intent": True}
    )
    assert [gateway.result(plugin=name) for name in ("reads", "writes", "reads")] == [0, 1, 1]


def test_a_refused_call_leaves_no_intent(start_gateway, plugin):
    keys = [{"name": "loud", "key": "loud", "rate_limit": 0.001}]
    gateway = start_gateway(plugin.entry(), auth={"keys": keys}, audit={"intent": True}, key="loud")
    assert [gateway.call("work").status_code for _ in range(3)] == [200, 429, 429]
    assert len(audit_records(gateway.data_dir, action_type="intent")) == 1


def test_sigterm_lets_a_call_finish_and_records_it(start_gateway, fake_plugin):
    plugin = fake_plugin()
    plugin.answer = plugin.hang
    gateway = start_gateway(plugin.entry())
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.call, "work")
        gateway.wait_until(lambda: plugin.hits)
        gateway.popen.send_signal(signal.SIGTERM)
        plugin.release.set()
    assert gateway.popen.wait(30) == 0
    assert [r["status"] for r in records_of(gateway, pending.result())] == ["SUCCESS"]
    head = json.loads((gateway.data_dir / "audit" / "head.json").read_text())
    assert (head["kind"], head["seq"]) == ("final", audit_records(gateway.data_dir)[-1]["seq"])


def test_no_answered_call_is_lost_in_twenty_kills_under_load(start_gateway, fake_plugin, tmp_path):
    config = {"plugins": [fake_plugin().entry()], "audit": {"segment_bytes": 20_000}}
    answered = set()
    for round_ in range(20):
        gateway = start_gateway(config, directory=tmp_path)
        with steady_calls(lambda: gateway.call("work"), 8) as outcomes:  # noqa: B023
            wait_for_more(outcomes, 10 + 15 * round_)
            gateway.kill()
        responses = [outcome for outcome in outcomes if isinstance(outcome, httpx.Response)]
        answered |= {response.json()["meta"]["trace_id"] for response in responses}
        assert is_intact(gateway.data_dir)
    assert answered <= {record["trace_id"] for record in audit_records(gateway.data_dir)}


@pytest.mark.parametrize("on_failure", ["refuse", "continue"])
def test_a_full_disk(start_gateway, fake_plugin, on_failure):
    plugin = fake_plugin()
    gateway = start_gateway(plugin.entry(), audit={"on_failure": on_failure})
    for _ in range(20):  # so that the limit is above the size of its other files
        gateway.result("work")
    process, no_limit = psutil.Process(gateway.pid), resource.RLIM_INFINITY
    limit = audit_files(gateway.data_dir)[0].stat().st_size + 100
    process.rlimit(resource.RLIMIT_FSIZE, (limit, no_limit))
    first, second = gateway.call("work"), gateway.call("work")
    if on_failure == "refuse":
        assert [kind(first), kind(second)] == ["unavailable"] * 2
        assert "audit log cannot be written: File too large" in second.json()["error"]["message"]
        assert first.json()["error"]["data"]["maybe_executed"]
        assert "maybe_executed" not in second.json()["error"]["data"]
        assert len(plugin.hits) == 21
        assert gateway.http.get("/ready").status_code == 503
    else:
        assert [first.status_code, second.status_code] == [200, 200]
    assert gateway.call("work", headers={"authorization": "Bearer no"}).status_code == 401

    process.rlimit(resource.RLIMIT_FSIZE, (no_limit, no_limit))
    gateway.wait_until(lambda: gateway.call("work").status_code == 200)
    gateway.stop()
    assert len(audit_records(gateway.data_dir, action_type="call")) == len(plugin.hits)
    assert is_intact(gateway.data_dir)


def test_a_second_gateway_on_one_data_dir_exits_saying_so(gateway):
    second = cordis("serve", cwd=gateway.directory)
    assert second.returncode == 1
    assert "another gateway is using this data_dir" in second.stderr


def test_it_can_be_turned_off_but_not_by_a_reload(start_gateway, plugin):
    gateway = start_gateway(plugin.entry(), audit={"enabled": False})
    gateway.result("work")
    assert not (gateway.data_dir / "audit").exists()
    assert "takes a restart" in gateway.reload({"plugins": [plugin.entry()]}).text
