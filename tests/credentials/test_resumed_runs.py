"""A run that goes on later exchanges the token that it came with, or stops before it writes."""

import time

import pytest

from tests.credentials.world import CLIENT, KEYS, assert_nowhere, bearer
from tests.support.fake_plugin import OPEN_CONTRACT, FakePlugin
from tests.support.gateway import Gateway

NODES = "nodes: [{id: r, capability: read}, {id: w, capability: write}, {id: me, capability: me}]"
PIPELINES = {
    "then_me": NODES + "\nedges: [{from: w, to: me}]",
    "me_first": NODES + "\nedges: [{from: me, to: w}]",
    "each_first": NODES.replace("me}", "me, for_each: [1, 2]}") + "\nedges: [{from: me, to: w}]",
    "skipped": NODES.replace("me}", "me, condition: 'false'}"),
    "me": "nodes: [{id: who, capability: api/whoami}]",
}


@pytest.fixture(scope="module")
def shop():
    shop = FakePlugin(
        lambda params: params,
        methods=[OPEN_CONTRACT | {"name": n, "idempotent": n == "read"} for n in ("read", "write")],
    )
    yield shop
    shop.stop()


@pytest.fixture(scope="module")
def start(running_issuer, vendor, shop):
    exchanged = {"type": "token_exchange", **CLIENT, "scopes": ["notes"], "audience": "urn:api"}
    oidc = [{"issuer": running_issuer.url, "audience": "urn:cordis", "allow": ["*"]}]
    plugins = [
        vendor.plugin("api", exchanged),
        {"name": "shop", "endpoint": shop.url, "methods": {"write": {"approval": True}}},
    ]
    config = {"auth": {"keys": KEYS, "oidc": oidc}, "plugins": plugins, "pipelines": ["p/*.yaml"]}
    started = []

    def start(directory):
        (directory / "p").mkdir(exist_ok=True)
        for name, text in PIPELINES.items():
            (directory / "p" / f"{name}.yaml").write_text(text)
        started.append(Gateway(directory, config, key="ops-key"))
        return started[-1]

    yield start
    for gateway in started:
        gateway.kill()


@pytest.fixture(scope="module")
def gateway(start, tmp_path_factory):
    return start(tmp_path_factory.mktemp("resumed"))


def waiting(gateway, pipeline, token):
    answer = gateway.http.post("/v1/plugins/call", json={"target": pipeline}, headers=bearer(token))
    assert answer.status_code == 202, answer.text
    return answer.headers["location"]


def approved(gateway, run):
    gateway.http.post(f"{run}/approve").raise_for_status()
    return gateway.http.get(run, params={"wait_ms": 30_000})


def test_the_callers_token_outlasts_an_approval_and_a_crash(start, tmp_path, issuer):
    first, token = start(tmp_path), issuer.token_of("ann", "urn:cordis")
    run = waiting(first, "then_me", token)
    assert token not in first.http.get(run).text
    assert_nowhere([token], first)
    first.kill()
    ended = approved(start(tmp_path), run)
    assert ended.json()["run"]["status"] == "succeeded", ended.text
    assert ('"ann"' in ended.text, token in ended.text) == (True, False)


@pytest.mark.parametrize(("user", "says"), [("late", "has expired"), ("barred", "invalid_grant")])
def test_a_token_that_no_longer_serves_stops_the_run_before_it_writes(
    gateway, issuer, shop, user, says
):
    issuer.control(ttl=1 if user == "late" else 3600)
    run = waiting(gateway, "then_me", issuer.token_of(user, "urn:cordis"))
    time.sleep(1 if user == "late" else 0)
    shop.hits.clear()
    ended = approved(gateway, run).json()
    error = ended["error"]
    assert set(ended["nodes"]) == {"r"}
    assert (error["data"]["kind"], error["data"].get("maybe_executed", False)) == (
        "auth_required",
        False,
    )
    assert says in error["message"]
    assert not shop.hits


@pytest.mark.parametrize("pipeline", ["me_first", "each_first", "skipped"])
def test_a_run_that_is_past_its_exchanges_needs_no_token(gateway, issuer, pipeline):
    issuer.control(ttl=1)
    token = issuer.token_of("eve", "urn:cordis")
    issuer.control(ttl=3600)
    run = waiting(gateway, pipeline, token)
    time.sleep(1)
    assert approved(gateway, run).json()["run"]["status"] == "succeeded"
