"""Keys that are added and revoked on running gateways."""

import sqlite3
import time

import pytest

from cordis_harness.auth.keys import new_master_key
from cordis_harness.auth.managed import MAX_STALE_S
from cordis_harness.config.governance import hash_key
from tests.support.audit_log import audit_records
from tests.support.fake_plugin import OPEN_CONTRACT, FakePlugin
from tests.support.gateway import Gateway, kind
from tests.support.postgres import PASSWORD, sql
from tests.support.processes import eventually, in_background

AUTH = {"keys": [{"name": "ops", "key": "ops", "admin": True}]}
LISTEN = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "subscriptions/listen",
    "params": {
        "notifications": {"toolsListChanged": True},
        "_meta": {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        },
    },
}
LISTEN_HEADERS = {
    "accept": "application/json, text/event-stream",
    "mcp-protocol-version": "2026-07-28",
    "mcp-method": "subscriptions/listen",
}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def add(gateway, name, **settings):
    added = gateway.http.post(
        "/api/v1/keys", json={"name": name, **settings}, headers=gateway.admin
    )
    assert added.status_code == 201, added.text
    return added.json()


def revoke(gateway, name):
    return gateway.http.delete(f"/api/v1/keys/{name}", headers=gateway.admin)


def status(gateway, key):
    return gateway.http.get("/v1/tools", headers=bearer(key)).status_code


@pytest.fixture(scope="module")
def plugin():
    methods = [OPEN_CONTRACT | {"name": name} for name in ("read", "delete")]
    plugin = FakePlugin(lambda p: plugin.hang() if p.get("hang") else p, methods=methods)
    yield plugin
    plugin.stop()


@pytest.fixture(scope="module")
def gateway(plugin, tmp_path_factory):
    mine = plugin.entry("mine", require="$.caller.user == $.params.user")
    config = {"auth": AUTH, "plugins": [plugin.entry("notes"), mine]}
    gateway = Gateway(tmp_path_factory.mktemp("keys"), config, key="ops")
    gateway.env = {"CORDIS_API_KEY": "ops"}
    yield gateway
    gateway.stop()


@pytest.fixture
def start_sharing(start_gateway, postgres_url, plugin):
    def start(master=new_master_key(), **sections):  # noqa: B008 (one for all)
        env = {"CORDIS_MASTER_KEY": master, "DB": postgres_url}
        sections = sections or {"auth": AUTH, "key": "ops"}
        return start_gateway(plugin.entry("notes"), database="${DB}", env=env, **sections)

    return start


def test_the_commands_add_list_and_revoke(gateway):
    rights = ["--allow", "notes", "--deny", "notes/delete", "--approver", "--expires", "2999-01-01"]
    added = gateway.cli("keys", "add", "张三 100%41", *rights, "--rate-limit", 0.001, "--burst", 1)
    key = added.stdout.strip()

    def call(plugin, method):
        return gateway.call(method, plugin=plugin, headers=bearer(key))

    assert [kind(call("notes", "delete")), kind(call("mine", "read"))] == ["forbidden"] * 2
    assert call("notes", "read").is_success
    assert kind(call("notes", "read")) == "rate_limited"
    assert gateway.http.get("/api/v1/keys", headers=bearer(key)).status_code == 403
    [row] = [line for line in gateway.cli("keys", "list").stdout.splitlines() if "张三" in line]
    assert row.split()[3:] == ["active", "notes", "notes/delete", "approver", "2999-01-01", "ops"]
    listed = gateway.http.get("/api/v1/keys").text
    stored = b"".join(p.read_bytes() for p in gateway.data_dir.rglob("*") if p.is_file())
    for secret in (key, hash_key(key).removeprefix("sha256:")):
        assert secret not in listed + gateway.output + added.stderr
        assert secret.encode() not in stored
    assert gateway.cli("keys", "revoke", "张三 100%41").returncode == 0
    assert status(gateway, key) == 401
    first, second = audit_records(gateway.data_dir, capability_id="张三 100%41", caller="ops")
    assert (first["action_type"], first["detail"]["deny"]) == ("key_add", ["notes/delete"])
    assert (second["action_type"], second["detail"]["id"]) == ("key_revoke", first["detail"]["id"])


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ([], "one JSON object"),
        ({}, "name"),
        ({"name": "ops"}, "belongs to the config"),
        ({"name": "local"}, "belongs to the config"),
        ({"name": "oidc:alice"}, "no ':'"),
        ({"name": "a/b"}, "no '/'"),
        ({"name": "x", "alow": ["a"]}, "did you mean 'allow'"),
        ({"name": "x", "key": "chosen"}, "unknown setting"),
        ({"name": "x", "allow": None}, "for everything"),
        ({"name": "x", "allow": ["notes", "!notes/delete"]}, "looks like a negation"),
        ({"name": "x", "deny": ["a, b"]}, "can match nothing"),
        ({"name": "x", "expires": "2020-01-01"}, "has passed"),
        ({"name": "x", "expires": "2999-01-01T10:00"}, "time zone"),
        ({"name": "x", "rate_limit": 0}, "rate_limit"),
        ({"name": "x", "admin": "false"}, "admin"),
        ({"name": "x", "additional": True}, "no managed key 'x'"),
    ],
)
def test_a_bad_key_is_refused_with_the_cause(gateway, body, says):
    before = gateway.http.get("/api/v1/keys").json()
    assert says in gateway.http.post("/api/v1/keys", json=body).json()["error"]["message"]
    assert gateway.http.get("/api/v1/keys").json() == before


def test_a_personal_key_speaks_only_for_itself(gateway):
    def may_be(key, user):
        asked = {"plugin": "mine", "context": {"user_id": user}, "headers": bearer(key)}
        return gateway.call("read", {"user": user}, **asked).is_success

    app, own = add(gateway, "app")["key"], add(gateway, "ann", acts_for_users=False)["key"]
    assert [may_be(app, "bob"), may_be(own, "bob"), may_be(own, "ann")] == [True, False, True]


def test_a_key_is_replaced_without_a_gap(gateway):
    old = add(gateway, "turning", allow=["ntoes"])
    assert "did you mean 'notes'" in old["warnings"][0]
    assert gateway.http.post("/api/v1/keys", json={"name": "turning"}).status_code == 409
    new = add(gateway, "turning", additional=True)
    assert revoke(gateway, old["id"]).json() == {"revoked": [{"id": old["id"], "name": "turning"}]}
    assert [status(gateway, one["key"]) for one in (old, new)] == [401, 200]


def test_the_config_and_managed_keys_share_no_name(gateway):
    add(gateway, "taken")
    before = gateway.config_file.read_bytes()
    refused = gateway.reload({"auth": {"keys": [*AUTH["keys"], {"name": "taken", "key": "t"}]}})
    gateway.write_config(before)
    assert "a managed key has this name" in refused.text and "harness.yaml:" in refused.text
    assert "change the config" in revoke(gateway, "ops").text


def test_a_name_that_is_added_again_inherits_no_cached_answer(start_gateway, fake_plugin):
    plugin = fake_plugin(idempotent=True)
    entry = plugin.entry(fallback=[{"cache": {"max_age_s": 600}}], retry_count=0)
    gateway = start_gateway(entry, auth=AUTH, key="ops")
    first = add(gateway, "app")["key"]
    assert gateway.call("work", headers=bearer(first)).is_success
    plugin.stop()
    assert gateway.call(
        "work", headers=bearer(add(gateway, "app", additional=True)["key"])
    ).is_success
    revoke(gateway, "app")
    assert not gateway.call("work", headers=bearer(add(gateway, "app")["key"])).is_success


def test_the_first_key_ends_keyless_access_for_good(start_gateway, tmp_path):
    gateway = start_gateway({})
    assert gateway.http.get("/v1/tools").status_code == 200
    assert gateway.cli("keys", "list", "--json").stdout.strip() == "[]"
    assert not (gateway.data_dir / "cordis.db").exists()
    assert "need a key too" in gateway.cli("keys", "add", "first").stderr
    kept = add(gateway, "kept")["key"]
    assert gateway.http.get("/v1/tools").status_code == 401
    gateway.stop()
    gateway = start_gateway({}, directory=tmp_path)
    assert status(gateway, kept) == 200
    assert revoke(gateway, "first").is_success and revoke(gateway, "kept").is_success
    assert gateway.http.get("/v1/tools").status_code == 401


def test_an_altered_row_gives_no_rights(start_gateway, tmp_path):
    gateway = start_gateway(auth=AUTH, key="ops")
    keys = [add(gateway, "weak")["key"], add(gateway, "strong", admin=True)["key"]]
    gateway.stop()
    with sqlite3.connect(gateway.data_dir / "cordis.db") as database:
        account = "SELECT account FROM cordis_keys WHERE name = 'strong'"
        database.execute(f"UPDATE cordis_keys SET account = ({account})")
    gateway = start_gateway(auth=AUTH, key="ops", directory=tmp_path)
    assert [status(gateway, key) for key in keys] == [401, 200]
    assert "unreadable" in gateway.cli("keys", "list", env={"CORDIS_API_KEY": "ops"}).stdout
    assert revoke(gateway, "weak").is_success


def test_a_revoked_key_stops_on_another_gateway_with_its_streams(start_sharing, plugin):
    one, other = start_sharing(), start_sharing()
    key, bystander = add(one, "app")["key"], add(one, "bystander")["key"]
    eventually(lambda: status(other, key) == status(other, bystander) == 200)
    plugin.hits.clear()
    slow = in_background(other.call, "read", {"hang": True}, headers=bearer(key))
    spared = in_background(other.call, "read", {"hang": True}, headers=bearer(bystander))
    eventually(lambda: len(plugin.hits) == 2)
    with other.http.stream("POST", "/mcp", json=LISTEN, headers=LISTEN_HEADERS | bearer(key)) as s:
        lines = s.iter_lines()
        assert "acknowledged" in next(line for line in lines if line.startswith("data"))
        assert revoke(one, "app").is_success
        assert status(one, key) == 401
        # Left to itself, the stream would end in good order, at its next keep-alive.
        assert not any(lines)
    assert status(other, key) == 401
    assert slow.result().headers["www-authenticate"] == "Bearer"
    error = slow.result().json()["error"]
    assert (error["message"], error["data"]["maybe_executed"]) == ("The key has been revoked", True)
    plugin.release.set()
    assert spared.result().is_success
    plugin.release.clear()


def test_a_revoked_key_stops_everywhere_within_two_seconds(start_sharing):
    one, other = start_sharing(), start_sharing()
    key = add(one, "app")["key"]
    eventually(lambda: status(other, key) == 200)  # it has just looked, so the wait is the longest
    assert revoke(one, "app").is_success
    time.sleep(2)
    assert status(other, key) == 401


def test_managed_keys_fail_closed_in_an_outage(start_sharing, postgres, postgres_url):
    gateway = start_sharing()
    key = add(gateway, "app")["key"]
    with postgres.outage(postgres_url):
        assert status(gateway, key) == 200
        assert kind(revoke(gateway, "app")) == "unavailable"
        late = start_sharing(log={"level": "info"})  # it has no `auth`
        assert [status(late, key), late.http.get("/v1/tools").status_code] == [503, 503]
        eventually(lambda: status(gateway, key) == 503, MAX_STALE_S + 30, interval=0.2)
        assert status(gateway, "ops") == 200
    eventually(lambda: status(gateway, key) == status(late, key) == 200)
    assert late.http.get("/v1/tools").status_code == 401
    assert gateway.output.count("the database cannot be read") == 1
    assert PASSWORD not in gateway.output + late.output


def test_a_gateway_with_another_master_key_does_not_start(start_sharing, postgres_url):
    add(start_sharing(), "app")
    before = sql(postgres_url, "SELECT * FROM cordis_schema, cordis_keys")
    with pytest.raises(AssertionError, match=r"error: the database .* another master key"):
        start_sharing(new_master_key())
    assert sql(postgres_url, "SELECT * FROM cordis_schema, cordis_keys") == before
