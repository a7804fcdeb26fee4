"""Context tokens: EdDSA, and rotation of the keys."""

import json
import time

import jwt
import pytest

from cordis_harness.auth.keys import Keys
from cordis_harness.auth.signing import Signing
from cordis_harness.config.plugin import PluginConfig
from cordis_protocol.findings import ConfigError
from cordis_runtime.ports import free_port
from cordis_sdk import CordisError
from cordis_sdk.verify import TokenVerifier
from tests.support.gateway import TOOLBOX
from tests.support.processes import cordis, eventually, in_background
from tests.support.steady_calls import steady_calls, wait_for_more

EDDSA = {"tokens": {"algorithm": "EdDSA"}}


def failures(outcomes):
    return [getattr(o, "text", o) for o in outcomes if getattr(o, "status_code", None) != 200]


@pytest.mark.parametrize("algorithm", ["HS256", "EdDSA"])
async def test_a_plugin_accepts_only_its_own_current_tokens(algorithm):
    signing = Signing(Keys.throwaway().derive, algorithm, 1, None)
    stranger = Signing(Keys.throwaway().derive, algorithm, 1, None)
    verifier = TokenVerifier(signing.environment(PluginConfig(name="a")))
    claims = {"capability": "work", "exp": int(time.time()) + 60}
    sign = signing.signer("a", None)
    assert await verifier.claims(sign(claims), "work") == claims
    for token in (
        None,
        "not a token",
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, signing.jwks["keys"][0]["x"], "HS256"),
        sign(claims | {"exp": 1}),
        sign(claims | {"capability": "other"}),
        signing.signer("b", None)(claims),
        signing.next().next().signer("a", None)(claims),
        stranger.signer("a", None)(claims),
    ):
        with pytest.raises(CordisError):
            await verifier.claims(token, "work")


def test_public_keys_are_refused_without_the_plugins_name():
    with pytest.raises(ConfigError, match="CORDIS_PLUGIN_NAME"):
        TokenVerifier({"CORDIS_JWKS_URL": "http://127.0.0.1/keys"})


def test_no_master_key_is_made_beside_a_log_that_another_signed(start_gateway):
    gateway = start_gateway(TOOLBOX, env={"CORDIS_MASTER_KEY": cordis("keys", "master").stdout})
    secret = gateway.cli("secret", "toolbox").stdout
    gateway.stop()
    for command in (["secret", "toolbox"], ["keys", "rotate"], ["serve"]):
        done = cordis(*command, cwd=gateway.directory)
        assert (done.returncode, "Set CORDIS_MASTER_KEY" in done.stderr) == (1, True)
    assert not (gateway.data_dir / "master.key").exists()
    assert gateway.cli("secret", "toolbox").stdout == secret != ""


def test_a_master_key_is_checked_and_shared(tmp_path):
    environ = {"CORDIS_MASTER_KEY": cordis("keys", "master").stdout}
    one, other = (Keys.of_master(tmp_path / name, environ) for name in "ab")
    assert one.hash_user("alice") == other.hash_user("alice") != Keys.throwaway().hash_user("alice")
    with pytest.raises(ConfigError, match="CORDIS_MASTER_KEY: not a master key"):
        Keys.of_master(tmp_path, {"CORDIS_MASTER_KEY": "cordis-master-1:short"})


def test_rotation_fails_no_call_and_changes_no_user_hash(start_gateway, start_plugin, tmp_path):
    port = free_port()
    remote = {"name": "remote", "endpoint": f"http://127.0.0.1:{port}"}
    gateway = start_gateway({**TOOLBOX, "max_concurrency": 1}, remote)  # so that calls queue
    old, new = (gateway.cli("secret", "remote", *more).stdout.strip() for more in ([], ["--next"]))
    start_plugin(port=port, env={"CORDIS_JWT_SECRET": old, "CORDIS_JWT_SECRET_NEXT": new})
    gateway.wait_for("remote")
    before = gateway.result("inspect", plugin="toolbox", context={"user_id": "alice"})
    assert "would refuse the new tokens: remote" in gateway.cli("keys", "rotate").stderr
    unauthorised = gateway.cli("keys", "rotate", "--ready", env={"CORDIS_API_KEY": "wrong"})
    assert "nothing was rotated" in unauthorised.stderr

    with (
        steady_calls(lambda: gateway.call("sleep", {"ms": 20}, plugin="toolbox")) as local,
        steady_calls(lambda: gateway.call("sleep", {"ms": 20}, plugin="remote"), 1) as elsewhere,
    ):
        assert "generation 2" in gateway.cli("keys", "rotate", "--ready").stdout
        wait_for_more(local, 10)
        wait_for_more(elsewhere, 3)
    assert failures(local + elsewhere) == []

    after = gateway.result("inspect", plugin="toolbox", context={"user_id": "alice"})
    assert after["env"]["CORDIS_JWT_SECRET"] != before["env"]["CORDIS_JWT_SECRET"]
    assert after["claims"]["user_id_hash"] == before["claims"]["user_id_hash"]
    assert gateway.cli("secret", "remote").stdout.strip() == new != old
    assert gateway.cli("audit", "verify").returncode == 0


def test_eddsa_tokens_verify_by_the_published_keys_through_rotations(
    start_gateway, start_plugin, fake_plugin
):
    port, fake = free_port(), fake_plugin()
    plugins = [TOOLBOX, fake.entry(), {"name": "remote", "endpoint": f"http://127.0.0.1:{port}"}]
    gateway = start_gateway({"plugins": plugins, "governance": EDDSA})
    url = f"{gateway.url}/.well-known/jwks.json"
    start_plugin(port=port, env={"CORDIS_JWKS_URL": url, "CORDIS_PLUGIN_NAME": "remote"})
    gateway.wait_for("remote")
    assert "CORDIS_JWT_SECRET" not in gateway.result("inspect", plugin="toolbox")["env"]

    key_ids = set()
    with (
        steady_calls(lambda: gateway.call("sleep", {"ms": 20}, plugin="toolbox"), 1) as local,
        steady_calls(lambda: gateway.call("sleep", {"ms": 20}, plugin="remote"), 1) as elsewhere,
    ):
        for generation in (2, 3, 4):
            tokens = {"algorithm": "EdDSA", "generation": generation}
            gateway.reload({"plugins": plugins, "governance": {"tokens": tokens}})
            wait_for_more(elsewhere, 3)
            gateway.result("work")
            token, published = fake.hits[-1].token, gateway.http.get(url).json()
            key = jwt.PyJWKSet.from_dict(published)[jwt.get_unverified_header(token)["kid"]]
            assert jwt.decode(token, key, ["EdDSA"])["capability"] == "work"
            assert '"d"' not in json.dumps(published)
            key_ids.add(key.key_id)
    assert failures(local + elsewhere) == [] and len(key_ids) == 3


@pytest.mark.parametrize("algorithm", ["HS256", "EdDSA"])
def test_a_run_goes_on_with_a_replaced_plugin_through_rotations(
    start_gateway, fake_plugin, tmp_path, algorithm
):
    gate = fake_plugin(lambda _: gate.hang())
    nodes = [
        {"id": "wait", "capability": "work", "input_mapping": {}},
        {"id": "then", "capability": "inspect", "input_mapping": {}},
    ]
    (tmp_path / "two.yaml").write_text(
        json.dumps({"nodes": nodes, "edges": [{"from": "wait", "to": "then"}]})
    )

    def config(generation):
        toolbox = TOOLBOX | {"env": {"CORDIS_EDITION": str(generation)}}
        return {
            "plugins": [toolbox, gate.entry(timeout_ms=120_000)],
            "pipelines": ["two.yaml"],
            "governance": {"tokens": {"algorithm": algorithm, "generation": generation}},
        }

    gateway = start_gateway(config(1))
    run = in_background(gateway.result, target="two")
    eventually(lambda: gate.hits)
    for generation in (2, 3):
        assert gateway.reload(config(generation)).status_code == 200
    gate.release.set()
    assert run.result()["env"]["CORDIS_EDITION"] == "1"
    assert gateway.result(target="two")["env"]["CORDIS_EDITION"] == "3"
