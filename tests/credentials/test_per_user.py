"""Stored credentials on two gateways: refreshing, revoking, deleting, and keeping users apart."""

import base64
import json
import re
import sys
import time

import psutil
import pytest

from cordis_harness.auth.keys import new_master_key
from tests.credentials.world import (
    CLIENT,
    KEYS,
    PEERS,
    assert_nowhere,
    bearer,
    begin_call,
    call,
    connect,
    delete,
    link,
    pat,
    put,
    who,
)
from tests.support.gateway import Gateway, kind
from tests.support.postgres import sql
from tests.support.processes import at_once, eventually, in_background

PER_USER = {"type": "per_user"}
LISTING = {"headers": {"Authorization": "Bearer pat-lister-0"}}
KINDS = ["modern", "legacy", "sse", "api"]
STDIO = {
    "name": "stdio",
    "protocol": "mcp",
    "command": [sys.executable, "-S", str(PEERS / "token_server.py")],
    "credentials": PER_USER | {"env": "WORKSPACE"},
}
PIPELINE = """
nodes:
  - {id: me, capability: api/whoami, fallback_strategy: [{cache: {max_age_s: 600}}, skip]}
"""


@pytest.fixture(scope="module")
def config(running_issuer, vendor, postgres):
    at_the_issuer = {"issuer": running_issuer.url, "scopes": ["notes"]}
    guarded = {"circuit_breaker": {"failure_threshold": 2}, "idempotent": True}
    guarded["fallback"] = [{"cache": {"max_age_s": 600}}]
    plugins = [vendor.plugin(kind, PER_USER, **LISTING, **guarded) for kind in KINDS[:3]]
    plugins += [
        vendor.plugin("api", PER_USER | CLIENT, **LISTING, **guarded),
        vendor.plugin("api", PER_USER, name="cached", fallback=guarded["fallback"], retry_count=0),
        vendor.plugin("api", PER_USER, name="bare", retry_count=0),
        STDIO,
        STDIO | {"name": "signed", "credentials": STDIO["credentials"] | at_the_issuer},
    ]
    keys = [*KEYS, {"name": "piper", "key": "piper-key", "allow": ["me"]}]
    return {"database": postgres.new_database(), "auth": {"keys": keys}, "plugins": plugins}


@pytest.fixture(scope="module")
def gateways(config, tmp_path_factory):
    env = {"CORDIS_MASTER_KEY": new_master_key()}

    def start(directory):
        (directory / "me.yaml").write_text(PIPELINE)
        (directory / "mine.yaml").write_text(PIPELINE.replace("api/", "bare/"))
        gateway = Gateway(directory, config | {"pipelines": ["m*.yaml"]}, env=env, key="ops-key")
        for plugin in config["plugins"]:
            gateway.wait_for(plugin["name"])
        return gateway

    both = at_once(start, [tmp_path_factory.mktemp("per-user") for _ in range(2)])
    yield both
    at_once(Gateway.stop, both)


@pytest.fixture
def gateway(gateways):
    return gateways[0]


@pytest.mark.parametrize("plugin", KINDS)
def test_each_call_carries_its_own_users_token(gateways, plugin):
    users = [f"user{n}" for n in range(4)]
    for user in users:
        put(gateways[0], plugin, user)
    calls = [(gateway, user) for gateway in gateways for user in users] * 5
    answers = at_once(lambda one: who(one[0], plugin, user=one[1]), calls)
    assert answers == [user for _, user in calls]
    assert who(gateways[0], plugin) == who(gateways[0], plugin, key="ops-key", user="user0")
    assert who(gateways[0], plugin) == "auth_required"  # and never the token that lists the tools


def test_a_resource_is_read_as_its_user(gateway):
    headers = bearer("app-key") | {"cordis-caller-context": '{"user_id": "rita"}'}
    headers |= {"accept": "application/json, text/event-stream"}

    def ask(method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return gateway.http.post("/mcp", json=body, headers=headers).json()["result"]

    assert ask("resources/list")["resources"] == []
    put(gateway, "legacy", "rita")
    (listed,) = ask("resources/list")["resources"]
    assert ask("resources/read", uri=listed["uri"])["contents"][0]["text"] == "rita"


@pytest.mark.parametrize("plugin", ["api", "legacy"])
def test_a_token_that_expires_under_200_calls_is_refreshed_once(gateways, issuer, vendor, plugin):
    issuer.control(ttl=2)
    connect(gateways[0], plugin, "eli")
    before = len(issuer.grants("refresh_token"))
    issuer.control(ttl=3600, delay=300)
    time.sleep(2)
    for refreshes in (1, 2):  # the second needs the refresh token that the first was given
        answers = at_once(lambda n: who(gateways[n % 2], plugin, user="eli"), range(200), 200)
        assert set(answers) == {"eli"}
        grants = issuer.grants("refresh_token")[before:]
        assert len(grants) == refreshes
        assert grants[-1]["refresh_token"] != grants[-1]["answer"]["refresh_token"]
        vendor.revoke(grants[-1]["answer"]["access_token"])


def test_a_caller_that_leaves_does_not_cut_a_refresh_short(gateways, issuer, vendor):
    connect(gateways[0], "api", "lea")
    vendor.revoke(issuer.control(delay=700)[-1]["answer"]["access_token"])
    before = len(issuer.grants("refresh_token"))
    with begin_call(gateways[0], "api", user="lea"):  # the issuer holds its answer back
        eventually(lambda: len(issuer.grants("refresh_token")) > before)
    assert [who(gateway, "api", user="lea") for gateway in reversed(gateways)] == ["lea", "lea"]
    assert len(issuer.grants("refresh_token")) == before + 1


@pytest.mark.parametrize("plugin", KINDS)
def test_a_401_renews_once_and_a_revoked_grant_needs_a_new_connection(
    gateways, issuer, vendor, plugin
):
    def each():
        return set(at_once(lambda n: who(gateways[n % 2], plugin, user="rex"), range(20)))

    connect(gateways[0], plugin, "rex")
    assert each() == {"rex"}
    before = len(issuer.grants("refresh_token"))
    vendor.revoke(issuer.control()[-1]["answer"]["access_token"])
    assert each() == {"rex"}
    (refresh,) = issuer.grants("refresh_token")[before:]

    vendor.revoke(refresh["answer"]["access_token"])
    login = {"client_id": refresh["client_id"]} if "client_id" in refresh else None
    form = {"token": refresh["answer"]["refresh_token"]}
    revoked = (
        issuer.http.post("/token/revocation", data=form | login)
        if login
        else issuer.post("/token/revocation", form)
    )
    assert revoked.status_code == 200
    assert each() == {"auth_required"}
    connect(gateways[1], plugin, "rex", account="rex2")
    assert each() == {"rex2"}


def test_an_issuers_outage_loses_no_connection(gateway, issuer, vendor):
    connect(gateway, "api", "otto")
    vendor.revoke(issuer.control(down=1)[-1]["answer"]["access_token"])
    assert who(gateway, "api", user="otto") == "unavailable"
    issuer.control(down=0)
    eventually(lambda: who(gateway, "api", user="otto") == "otto")


@pytest.mark.parametrize("plugin", KINDS)
def test_one_users_bad_credential_affects_no_one_else(gateway, vendor, plugin):
    put(gateway, plugin, "good")
    token = put(gateway, plugin, "bad")
    assert who(gateway, plugin, user="bad") == "bad"  # which the fallback's cache now holds
    vendor.revoke(token)
    vendor.revoke(put(gateway, plugin, "never-good"))
    for user in ("bad", "never-good", "absent") * 6:
        assert link(gateway, plugin, user=user)
    assert call(gateway, plugin, user="good").json()["meta"]["status"] == "success"
    assert gateway.capability(plugin)["status"] == "READY"
    put(gateway, plugin, "bad", pat("mended"))
    assert who(gateway, plugin, user="bad") == "mended"


def test_a_cached_fallback_is_its_users_own_and_holds_no_token(gateway, vendor):
    for user in ("ann", "bob", "gone"):
        put(gateway, "cached", user)
    assert [who(gateway, "cached", user=user) for user in ("ann", "gone")] == ["ann", "gone"]
    call(gateway, "cached", "echo", user="ann")
    delete(gateway, "cached", "gone")
    with vendor.down():
        answers = [who(gateway, "cached", user=user) for user in ("ann", "bob", "gone")]
        echoed = call(gateway, "cached", "echo", user="ann").json()
    assert answers == ["ann", "plugin_error", "auth_required"]
    assert (echoed["meta"]["status"], echoed["result"]["token"]) == (
        "fallback",
        "Bearer [redacted]",
    )


@pytest.mark.parametrize("target", ["cached/whoami", "mine"])
def test_a_cached_answer_does_not_outlast_its_connection(gateway, vendor, target):
    def answer():
        body = {"target": target, "context": {"user_id": "sam"}}
        return gateway.http.post("/v1/plugins/call", json=body, headers=bearer("app-key")).text

    plugin = "bare" if target == "mine" else "cached"
    put(gateway, plugin, "sam", pat("employer"))
    assert "employer" in answer()
    with vendor.down():
        assert "employer" in answer()
        put(gateway, plugin, "sam", pat("private"))
        assert "employer" not in answer()


def test_a_pipeline_passes_the_link_on_and_runs_as_its_user(gateway):
    def run():
        body = {"target": "me", "context": {"user_id": "pia"}}
        return gateway.http.post("/v1/plugins/call", json=body, headers=bearer("piper-key"))

    assert "/connect/api?" in run().json()["error"]["data"]["url"]
    put(gateway, "api", "pia", key="piper-key")
    assert "pia" in json.dumps(run().json()["result"])
    listed = gateway.http.get("/v1/connections", headers=bearer("piper-key")).json()
    assert [entry["plugin"] for entry in listed["connections"]] == ["api"]
    hidden, absent = (
        gateway.http.get(f"/v1/connections/{name}", headers=bearer("piper-key")).json()["error"]
        for name in ("modern", "absent")
    )
    assert json.dumps(hidden).replace("modern", "absent") == json.dumps(absent)


def test_a_deleted_connection_stops_everywhere_and_ends_its_session(gateways, vendor):
    first, second = gateways
    for plugin in ("stdio", "legacy", "api"):
        put(first, plugin, "dee")
    put(first, "stdio", "stays")
    pids = [who(gateway, "stdio", user="dee")["pid"] for gateway in gateways]
    stays = who(second, "stdio", user="stays")
    assert [who(second, plugin, user="dee") for plugin in ("legacy", "api")] == ["dee", "dee"]
    ended = vendor.output.count('"DELETE /mcp HTTP/1.1" 200')

    deleted = first.http.delete("/v1/connections?user_id=dee", headers=bearer("app-key"))
    assert deleted.json() == {"deleted": ["api", "legacy", "stdio"]}
    assert who(first, "api", user="dee") == "auth_required"
    time.sleep(2)
    assert who(second, "api", user="dee") == "auth_required"
    eventually(lambda: not any(map(psutil.pid_exists, pids)))
    eventually(lambda: vendor.output.count('"DELETE /mcp HTTP/1.1" 200') == ended + 1)
    assert who(second, "stdio", user="stays") == stays


def test_a_process_has_its_users_token_and_a_new_token_gets_a_new_process(gateway):
    tokens = [put(gateway, "stdio", user) for user in ("sam", "sue")]
    sam, sue = (who(gateway, "stdio", user=user) for user in ("sam", "sue"))
    assert (sam["name"], sue["name"], sam["token"]) == ("sam", "sue", "[redacted]")
    put(gateway, "stdio", "sam", pat("other"))
    assert who(gateway, "stdio", user="sam")["name"] == "other"
    eventually(lambda: not psutil.pid_exists(sam["pid"]))
    gateway.wait_until(lambda: "started with [redacted]" in gateway.output)
    assert_nowhere(tokens, gateway)


def test_a_refreshed_token_gets_a_new_process(gateway, issuer):
    issuer.control(ttl=2)
    connect(gateway, "signed", "sid")
    first = who(gateway, "signed", user="sid")["pid"]
    issuer.control(ttl=3600)
    eventually(lambda: who(gateway, "signed", user="sid")["pid"] != first)
    eventually(lambda: not psutil.pid_exists(first))


def test_a_call_whose_process_is_starting_ends_when_its_connection_is_deleted(gateway):
    started = gateway.output.count("started with")
    put(gateway, "stdio", "slow")
    waiting = in_background(who, gateway, "stdio", user="slow")
    gateway.wait_until(lambda: gateway.output.count("started with") > started)
    delete(gateway, "stdio", "slow")
    assert waiting.result() == "auth_required"


def test_a_stored_run_carries_its_users_token(gateway):
    put(gateway, "api", "ron")
    headers = bearer("app-key") | {"prefer": "respond-async"}
    accepted = gateway.call("whoami", plugin="api", context={"user_id": "ron"}, headers=headers)
    ended = gateway.http.get(accepted.headers["location"], params={"wait_ms": 30_000})
    assert ended.json()["result"] == "ron"


def test_users_are_served_when_the_account_that_lists_the_tools_is_gone(vendor, start_gateway):
    plugin = vendor.plugin("modern", PER_USER | {"list_as": "kim"})
    config = {"auth": {"keys": KEYS}, "plugins": [plugin]}
    first = start_gateway(config, key="ops-key")
    token = put(first, "modern", "kim", key="kim-key")
    first.wait_for("modern")
    put(first, "modern", "ann")
    first.stop()
    vendor.revoke(token)
    gateway = start_gateway(config, directory=first.directory, key="ops-key")
    assert "with the key 'kim'" in gateway.wait_for("modern", "DEGRADED")["reason"]
    assert who(gateway, "modern", user="ann") == "ann"
    put(gateway, "modern", "kim", key="kim-key")
    gateway.wait_for("modern")


def test_no_token_comes_back_or_is_stored_in_clear(gateway, config, issuer):
    tokens = [put(gateway, plugin, "tom") for plugin in KINDS]
    in_base64 = base64.b64encode(b"pat-to").decode()
    for plugin in KINDS:
        for fails in (False, True):
            streams = bearer("app-key") | {"accept": "text/event-stream"}
            body = {"plugin": plugin, "method": "echo", "params": {"fails": fails}}
            body["context"] = {"user_id": "tom"}
            text = gateway.http.post("/v1/plugins/call", json=body, headers=streams).text
            assert ("[redacted]" in text, "pat-tom" in text, in_base64 in text) == (
                True,
                False,
                False,
            )
            assert plugin == "api" or "using [redacted]" in text
    encoded = call(gateway, "api", "encoded", user="tom").json()["result"]
    assert re.fullmatch(r"Basic bWU6\[redacted]\S{,3} Bearer%20\[redacted]", encoded)
    headers = call(gateway, "api", user="tom").json()["meta"]["http"]["headers"]
    assert headers == {"location": "/me?token=[redacted]"}
    file = call(gateway, "api", "file", user="tom").json()["result"]
    assert base64.b64decode(file["base64"]) == b"\x00\xffBearer [redacted]"
    hidden = [*tokens, *issuer.secrets()]
    assert_nowhere(hidden, gateway)
    rows = sql(config["database"], "SELECT owner, value FROM cordis_connections")
    stored = b"".join(owner.encode() + (value or b"") for owner, value in rows)
    assert not [secret for secret in [*hidden, "user0"] if secret.encode() in stored]


def test_the_usual_call_reads_no_row_and_none_is_served_while_the_database_is_down(
    gateway, config, postgres
):
    url = config["database"]
    put(gateway, "api", "mem")
    assert who(gateway, "api", user="mem") == "mem"
    sql(url, "ALTER TABLE cordis_connections RENAME TO away")
    try:
        assert who(gateway, "api", user="mem") == "mem"
    finally:
        sql(url, "ALTER TABLE away RENAME TO cordis_connections")
    with postgres.outage(url):  # another gateway might be deleting it
        eventually(lambda: who(gateway, "api", user="mem") == "unavailable")
    eventually(lambda: who(gateway, "api", user="mem") == "mem")


@pytest.mark.parametrize(
    ("query", "body"),
    [
        ("", {"token": "short"}),
        ("", {"token": "two\r\nlines: of-text"}),
        ("", {"token": "x" * 9000}),
        ("", {"token": 1234567}),
        ("", {"token": "pat-ann-123", "user_id": "ann"}),
        ("?user=ann", {"token": "pat-ann-123"}),
        ("?user_id=ann", {"token": "pat-ann-123", "context": {"user_id": "bob"}}),
    ],
)
def test_a_bad_request_stores_nothing(gateway, query, body):
    response = gateway.http.put(f"/v1/connections/api{query}", json=body)
    assert (kind(response), str(body["token"]) in response.text) == ("invalid_request", False)
    assert not gateway.http.get("/v1/connections/api").json()["connected"]


def test_a_personal_key_cannot_reach_another_users_connection(gateway):
    put(gateway, "api", "ann", pat("kim"), key="kim-key")
    assert who(gateway, "api", key="kim-key") == "kim"


def test_a_connection_outlasts_a_restart_and_a_reload_but_not_a_new_address(vendor, start_gateway):
    def config(**changes):
        return {"auth": {"keys": KEYS}, "plugins": [vendor.plugin("api", PER_USER, **changes)]}

    first = start_gateway(config(), key="ops-key")
    token = put(first, "api", "ann")
    first.stop()
    gateway = start_gateway(config(), directory=first.directory, key="ops-key")
    assert who(gateway, "api", user="ann") == "ann"
    gateway.reload(config(headers={"x-tenant": "1"})).raise_for_status()
    assert who(gateway, "api", user="ann") == "ann"
    elsewhere = vendor.urls[2].replace("127.0.0.1", "localhost")
    gateway.reload(config(endpoint=elsewhere)).raise_for_status()
    assert who(gateway, "api", user="ann") == "auth_required"
    assert_nowhere([token], gateway)
