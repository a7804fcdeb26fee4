"""`client_credentials` and `token_exchange`, at an issuer and services that others wrote."""

import re
import time

import pytest

from tests.credentials.world import CLIENT, KEYS, assert_nowhere, call, who
from tests.support.fake_plugin import Raw
from tests.support.gateway import Gateway
from tests.support.processes import at_once, eventually
from tests.support.upstreams import Scripted

OWN = {"type": "client_credentials", **CLIENT}
EXCHANGED = {"type": "token_exchange", **CLIENT, "scopes": ["notes"]}
KINDS = ["modern", "legacy", "sse", "api"]


@pytest.fixture(scope="module")
def gateway(running_issuer, vendor, tmp_path_factory):
    listing = {"headers": {"Authorization": "Bearer pat-lister-0"}}
    plugins = [vendor.plugin(kind, OWN) for kind in KINDS]
    plugins += [vendor.plugin(k, EXCHANGED, name=f"as-{k}", **listing) for k in KINDS[:3]]
    plugins += [
        vendor.plugin("api", EXCHANGED | {"audience": "urn:api"}, name="as-api"),
        vendor.plugin(
            "api", OWN, name="brief", fallback=[{"value": "stand-in"}], include=["whoami"]
        ),
        vendor.plugin("api", OWN | {"resource": "urn:other"}, name="refused"),
        vendor.plugin("api", OWN | {"client_secret": "a-wrong-secret"}, name="wrong"),
    ]
    oidc = [{"issuer": running_issuer.url, "audience": "urn:cordis", "allow": ["*"]}]
    config = {"auth": {"keys": KEYS, "oidc": oidc}, "plugins": plugins}
    gateway = Gateway(tmp_path_factory.mktemp("machine"), config, key="ops-key")
    for plugin in plugins:
        gateway.wait_for(plugin["name"])
    yield gateway
    gateway.stop()


@pytest.mark.parametrize("kind", KINDS)
def test_the_gateway_finds_the_issuer_and_renews_a_token_that_is_refused(
    gateway, issuer, vendor, kind
):
    assert who(gateway, kind) == "gateway"
    before = issuer.grants("client_credentials")
    for grant in before:
        vendor.revoke(grant["answer"].get("access_token"))
    answers = at_once(lambda n: who(gateway, kind, user=f"user{n % 3}"), range(20))
    assert set(answers) == {"gateway"}
    if kind == "api":  # the others' health checks renew theirs too
        new = [g for g in issuer.grants("client_credentials")[len(before) :] if "resource" not in g]
        assert [grant["scope"] for grant in new] == ["notes"]


def test_one_renewal_serves_200_calls_and_a_fallback_covers_the_issuers_outage(gateway, issuer):
    def asked():
        return sum("resource" not in grant for grant in issuer.grants("client_credentials"))

    issuer.control(down=1)
    meta = call(gateway, "brief").json()["meta"]
    assert meta["fallback"] == {"strategy": "value", "cause": "unavailable"}
    issuer.control(down=0, ttl=2)
    eventually(lambda: who(gateway, "brief") == "gateway")
    issuer.control(ttl=3600, delay=300)
    before = asked()
    time.sleep(2)
    assert set(at_once(lambda _: who(gateway, "brief"), range(200), threads=200)) == {"gateway"}
    assert asked() == before + 1


def test_a_service_that_refuses_every_token_does_not_flood_the_issuer(gateway, issuer):
    before = len(issuer.control())
    errors = [call(gateway, "refused").json()["error"] for _ in range(4)]
    assert {error["data"]["kind"] for error in errors} == {"unavailable"}
    assert "check `credentials`" in errors[0]["message"]
    assert sum(grant.get("resource") == "urn:other" for grant in issuer.control()[before:]) == 2


def test_a_wrong_client_secret_is_named_by_calls_and_by_check(gateway):
    assert "invalid_client" in call(gateway, "wrong").json()["error"]["message"]
    checked = gateway.cli("check")
    said = checked.stdout + checked.stderr
    assert (checked.returncode, said.count("invalid_client")) == (0, 1), said
    assert "is down" not in said
    assert "a-wrong-secret" not in said


@pytest.mark.parametrize("kind", KINDS)
def test_each_caller_gets_one_token_made_from_their_own(gateway, issuer, kind):
    tokens = {name: issuer.token_of(name, "urn:cordis") for name in ("ann", "bob")}
    before, names = len(issuer.grants("token-exchange")), [*tokens] * 10
    assert at_once(lambda name: who(gateway, f"as-{kind}", key=tokens[name]), names) == names
    exchanged = issuer.grants("token-exchange")[before:]
    assert sorted(grant["subject_token"] for grant in exchanged) == sorted(tokens.values())


def test_a_caller_whose_token_cannot_be_exchanged_must_sign_in(gateway, issuer):
    assert who(gateway, "as-api", key=issuer.token_of("barred", "urn:cordis")) == "auth_required"
    assert who(gateway, "as-api", key="app-key") == "auth_required"


def test_no_token_or_client_secret_is_shown(gateway, issuer):
    for kind in KINDS:
        for fails in (False, True):
            text = call(gateway, kind, "echo", {"fails": fails}).text
            assert "[redacted]" in text
            assert "eyJ" not in text
    assert_nowhere([*issuer.secrets(), CLIENT["client_secret"]], gateway)


def test_a_document_and_a_health_path_get_the_token_if_they_ask(start_gateway, issuer, vendor):
    private = {"spec": f"{vendor.urls[2]}/private.json"}
    health = {"path": "/private.json", "interval_ms": 100}
    own = OWN | {"issuer": issuer.url}
    elsewhere = Scripted(lambda seen: Raw(401))
    plugins = [
        vendor.plugin("api", own, health_check=health, **private),
        vendor.plugin("api", own, name="elsewhere", spec=f"{elsewhere.url}/openapi.json"),
    ]
    try:
        gateway = start_gateway(
            {"auth": {"keys": KEYS}, "plugins": plugins}, key="ops-key", ready=False
        )
        gateway.wait_for("api")
        gateway.wait_until(lambda: "401" in (gateway.capability("elsewhere")["reason"] or ""))
    finally:
        elsewhere.stop()
    assert not [seen for seen in elsewhere.seen if "authorization" in seen.headers]
    start = len(vendor.output)
    for grant in issuer.grants("client_credentials"):
        vendor.revoke(grant["answer"].get("access_token"))
    refused_then_let_in = r'(?s)private.json HTTP/1.1" 401.*private.json HTTP/1.1" 200'
    eventually(lambda: re.search(refused_then_let_in, vendor.output[start:]))
