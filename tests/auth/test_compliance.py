"""What plugins declare about their data."""

import csv
import io
import json

import msgspec
import pytest

from cordis_harness.config.governance import Requirements
from cordis_harness.policies.compliance import shortfalls
from cordis_protocol.contract import Contract
from cordis_runtime.ports import free_port
from tests.support.fake_plugin import OPEN_CONTRACT, Raw
from tests.support.gateway import kind

ENCRYPTED = {"duration": "72h", "encryption": "aes-256-gcm"}


@pytest.mark.parametrize(
    ("required", "declared", "problem"),
    [
        ({}, {}, None),
        ({"fields": ["audit_log_schema"]}, {}, "declares no audit_log_schema"),
        ({"max_retention": "3d"}, {"data_retention_policy": "72h"}, None),
        ({"max_retention": "3d"}, {"data_retention_policy": "73h"}, "longer than 3d"),
        ({"max_retention": "none"}, {"data_retention_policy": "1s"}, "longer than none"),
        ({"max_retention": "3d"}, {}, "declares no data_retention_policy"),
        ({"encryption": ["AES-256-GCM"]}, {"data_retention_policy": ENCRYPTED}, None),
        ({"encryption": ["AES-256-GCM"]}, {"data_retention_policy": "none"}, None),
        ({"encryption": ["AES-256-GCM"]}, {"data_retention_policy": "1h"}, "the encryption"),
        ({"certificates": ["A", "B"]}, {"compliance_certificates": ["a"]}, "certificate B"),
        ({"audit_fields": ["x"]}, {"audit_log_schema": {"properties": {"x": {}}}}, None),
        ({"audit_fields": ["x"]}, {"audit_log_schema": {"x": "string"}}, None),
        ({"audit_fields": ["x", "y"]}, {"audit_log_schema": ["x"]}, "has no y"),
    ],
)
def test_shortfalls(required, declared, problem):
    method = Contract.from_description(OPEN_CONTRACT | declared).methods["work"]
    found = list(shortfalls(method, msgspec.convert(required, Requirements)))
    assert [problem in text for text in found] == ([True] if problem else [])


def test_a_plugin_that_falls_short_is_rejected_and_reported(start_gateway, fake_plugin):
    good = fake_plugin(data_retention_policy=ENCRYPTED, compliance_certificates=["=1+1"])
    hoarder = fake_plugin(data_retention_policy="1y", audit_log_schema=["trace_id", "mood"])
    down = {"name": "down", "endpoint": f"http://127.0.0.1:{free_port()}"}
    lax = {"plugins": [good.entry("good"), hoarder.entry("hoarder"), down]}
    gateway = start_gateway(lax)
    gateway.wait_for("hoarder")
    table = gateway.cli("compliance")
    assert table.returncode == 0 and "Cordis has not verified them" in table.stdout

    gateway.reload(lax | {"governance": {"require": {"max_retention": "30d"}}})
    assert kind(gateway.call(plugin="hoarder")) == "unavailable" and not hoarder.hits
    assert "keeps data for 1y" in gateway.wait_for("hoarder", "REJECTED")["reason"]
    assert gateway.call(plugin="good").status_code == 200
    assert "hoarder is rejected" in gateway.cli("check").stdout

    report = gateway.cli("compliance", "--json")
    assert report.returncode == 1
    assert [
        (row["status"], row["data_retention"], row["audit_fields_not_recorded"])
        for row in json.loads(report.stdout)
    ] == [("meets", "72h", []), ("falls short", "1y", ["mood"]), ("unknown", None, None)]
    row = next(csv.DictReader(io.StringIO(gateway.cli("compliance", "--format", "csv").stdout)))
    assert row["compliance_certificates"] == "'=1+1" and "not verified" in row["basis"]

    gateway.reload(lax)
    gateway.wait_for("hoarder")


def test_the_gateway_keeps_no_result_that_the_plugin_would_not(start_gateway, fake_plugin):
    plugins = {policy: fake_plugin(data_retention_policy=policy) for policy in ("1h", "none")}
    cached = {"idempotent": True, "fallback": [{"cache": {"max_age_s": 600}}]}
    gateway = start_gateway(*(plugin.entry(name, **cached) for name, plugin in plugins.items()))
    for name, plugin in plugins.items():
        gateway.result(plugin=name)
        plugin.answer = lambda params: Raw(500)
    assert [gateway.call(plugin=name).status_code for name in plugins] == [200, 502]
