"""Connections are removed by their principal, by an admin, and with a revoked key."""

import json

import pytest

from cordis_harness.auth.keys import new_master_key
from cordis_runtime.ports import free_port
from tests.credentials.world import CLIENT, KEYS, assert_nowhere, bearer, connect, delete, put, who
from tests.support.gateway import Gateway
from tests.support.postgres import sql

OTHERS = "/api/v1/connections"


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def gateway(running_issuer, vendor, database, tmp_path_factory):
    own, url = {"type": "per_user", **CLIENT}, running_issuer.url
    by_hand = {"token_url": f"{url}/token", "authorization_url": f"{url}/auth", "scopes": "notes"}
    by_hand["revocation_url"] = f"http://127.0.0.1:{free_port()}/revoke"  # nothing listens there
    plugins = [
        vendor.plugin("api", {"type": "per_user", "issuer": url, "scopes": "notes"}, name="found"),
        vendor.plugin("api", own | by_hand),
    ]
    config = {"database": database, "auth": {"keys": KEYS}, "plugins": plugins}
    gateway = Gateway(
        tmp_path_factory.mktemp("removal"),
        config,
        key="ops-key",
        env={"CORDIS_MASTER_KEY": new_master_key()},
    )
    for plugin in plugins:
        gateway.wait_for(plugin["name"])
    yield gateway
    gateway.stop()


def test_a_deleted_connection_is_revoked_at_its_issuer(gateway, issuer):
    def refreshed(grant):
        form = {"grant_type": "refresh_token", "refresh_token": grant["answer"]["refresh_token"]}
        return issuer.http.post("/token", data=form | {"client_id": grant["client_id"]}).json()

    for user in ("leaves", "stays"):
        connect(gateway, "found", user)
    gone, kept = issuer.grants("authorization_code")[-2:]
    assert delete(gateway, "found", "leaves").json() == {"deleted": ["found"]}
    assert refreshed(gone)["error"] == "invalid_grant"
    assert "access_token" in refreshed(kept)


def test_it_is_deleted_also_if_its_issuer_is_down(gateway, issuer):
    connect(gateway, "api", "dee")
    assert delete(gateway, "api", "dee").json() == {"deleted": ["api"]}
    assert who(gateway, "api", user="dee") == "auth_required"
    gateway.wait_until(lambda: "is not revoked at its issuer" in gateway.output)
    assert_nowhere(issuer.secrets(), gateway)


def test_an_admin_removes_those_of_a_user_or_a_whole_caller(gateway):
    def disconnect(*arguments):
        return gateway.cli("keys", "disconnect", *arguments, env={"CORDIS_API_KEY": "ops-key"})

    key = gateway.http.post("/api/v1/keys", json={"name": "chat"}).json()["key"]
    for plugin in ("api", "found"):
        for user in ("ann", "bob", 42):
            put(gateway, plugin, user, key=key)
            assert who(gateway, plugin, user=user, key=key) == str(user)
    put(gateway, "api", "ann")

    assert json.loads(disconnect("chat", "--user", "42", "--json").stdout) == {
        "deleted": {"api": 1, "found": 1}
    }
    assert disconnect("chat", "--plugin", "found").stdout == "removed 2 at found\n"
    assert who(gateway, "api", user=42, key=key) == "auth_required"
    assert who(gateway, "api", user="ann", key=key) == "ann"
    assert gateway.http.delete(f"{OTHERS}?caller=chat").json() == {"deleted": {"api": 2}}
    assert who(gateway, "api", user="ann", key=key) == "auth_required"
    assert who(gateway, "api", user="ann") == "ann"
    again = disconnect("chat")
    assert again.returncode != 0 and "no such connection" in again.stderr


@pytest.mark.parametrize("query", ["", "user_id=kim", "caller=kim&user_id=", "caller=kim&user=a"])
def test_a_slip_or_a_caller_who_is_no_admin_removes_nothing(gateway, query):
    put(gateway, "api", "kim", key="kim-key")
    assert gateway.http.delete(f"{OTHERS}?{query}").status_code == 400
    assert gateway.http.delete(f"{OTHERS}?caller=kim", headers=bearer("app-key")).status_code == 403
    assert who(gateway, "api", key="kim-key") == "kim"


def test_a_nul_in_a_plugins_name_is_not_taken_for_an_outage(gateway):
    put(gateway, "api", "fay")
    assert delete(gateway, "api%00", "fay").status_code == 404
    assert gateway.http.delete(f"{OTHERS}?caller=app&plugin=api%00").json() == {"deleted": {}}
    assert who(gateway, "api", user="fay") == "fay"


def test_a_callers_last_key_takes_its_connections_along(gateway, database):
    def stored():
        return sql(database, "SELECT count(value) FROM cordis_connections")[0][0]

    before = stored()
    old, new = (
        gateway.http.post("/api/v1/keys", json={"name": "bot", "additional": more}).json()
        for more in (False, True)
    )
    for user in ("ann", "bob"):
        put(gateway, "api", user, key=old["key"])
    gateway.http.delete(f"/api/v1/keys/{old['id']}").raise_for_status()
    assert who(gateway, "api", user="ann", key=new["key"]) == "ann"
    assert stored() == before + 2
    gateway.http.delete("/api/v1/keys/bot").raise_for_status()
    assert stored() == before
