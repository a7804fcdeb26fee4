"""The context token, as plugins receive it."""

import hashlib
import time

import jwt

from tests.support.gateway import TOOLBOX, kind


def test_the_claims_are_the_gateways_and_only_named_context_joins_them(toolbox_gateway):
    context = {
        "tenant": "acme",
        "private": 1,
        "user_id": "u1",
        "user_intent": "查天气",
        "caller": "root",
        "exp": 9e9,
    }
    answer = toolbox_gateway.call("inspect", context=context).json()
    claims = answer["result"]["claims"]
    assert 0 < claims.pop("exp") - time.time() <= 900
    assert claims.pop("user_id_hash") != hashlib.sha256(b"u1").hexdigest()
    assert claims == {
        "trace_id": answer["meta"]["trace_id"],
        "caller": "local",
        "capability": "inspect",
        "user_intent_hash": "sha256:" + hashlib.sha256("查天气".encode()).hexdigest(),
        "intent_trace": ["http", "inspect"],
        "required_output_format": "json",
        "tenant": "acme",
    }


def test_a_context_too_large_for_a_token_is_refused(toolbox_gateway):
    assert kind(toolbox_gateway.call("inspect", context={"tenant": "x" * 20_000})) == "too_large"


def test_each_plugin_has_its_own_secret_and_a_contract_cannot_hand_claims_to_callers(
    fake_plugin, start_gateway
):
    plugin = fake_plugin(context_token_fields=["caller", "aud", "user_id_hash"])
    gateway = start_gateway(plugin.entry("one"), plugin.entry("two"))
    secrets = [gateway.cli("secret", name).stdout.strip() for name in ("one", "two")]
    gateway.result(plugin="one", context={"caller": "root", "aud": "x", "user_id_hash": "x"})
    claims = jwt.decode(plugin.hits[0].token, secrets[0], algorithms=["HS256"])
    assert (claims["caller"], "user_id_hash" in claims) == ("local", False)
    assert secrets[0] != secrets[1]
    assert gateway.cli("secret", "onee").returncode == 1


def test_required_context_and_output_format(fake_plugin, start_gateway):
    plugin = fake_plugin(
        required_context_fields=["tenant", "trace_id"], required_output_format="points"
    )
    gateway = start_gateway(plugin.entry())
    assert gateway.call("work").json()["error"]["data"]["path"] == "/context/tenant"
    assert (
        kind(gateway.call("work", context={"tenant": 1, "required_output_format": "html"}))
        == "missing_context"
    )
    assert plugin.hits == []
    assert gateway.result("work", context={"tenant": 1}) == {}


def test_a_plugin_with_another_key_refuses_and_the_error_says_what_to_do(
    start_plugin, start_gateway
):
    plugin = start_plugin(TOOLBOX["path"], env={"CORDIS_JWT_SECRET": "k" * 32})
    gateway = start_gateway(
        {"name": "wrong", "endpoint": plugin.url},
        {"name": "right", "endpoint": plugin.url, "jwt_secret": "k" * 32},
    )
    gateway.wait_for("wrong"), gateway.wait_for("right")
    assert "cordis secret" in gateway.call("echo", plugin="wrong").json()["error"]["message"]
    assert gateway.result("echo", plugin="right") == {}
