from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from cordis_harness.auth.access import Access, Gate
from cordis_harness.auth.callers import new_buckets
from cordis_harness.auth.keys import Keys, admin_key
from cordis_harness.auth.managed import ManagedKeys
from cordis_harness.config.governance import ApiKey, hash_key
from cordis_harness.config.harness import Config
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import LOCAL, Principal
from cordis_harness.database.changes import Changes
from cordis_harness.database.database import Database


@pytest.fixture
async def managed(tmp_path):
    database = Database(None, tmp_path / ".cordis", Keys.throwaway().derive)
    changes = Changes(database)
    managed = ManagedKeys(database, changes, new_buckets(), lambda _: None)
    await changes.poll()
    yield managed
    await database.aclose()


@pytest.fixture
def gate_of(tmp_path, managed):
    def gate_of(text):
        (tmp_path / "harness.yaml").write_text(text)
        return Gate(Config(tmp_path / "harness.yaml"), new_buckets(), managed)

    return gate_of


async def test_with_no_auth_any_other_address_needs_the_generated_key(gate_of, tmp_path):
    gate, scope = gate_of("server: {host: 0.0.0.0}"), SimpleNamespace(path="/", http_version="1.1")
    request = SimpleNamespace(headers={}, host="localhost", scope=scope, reply_headers=None)
    with pytest.raises(Failure, match="needs a key"):
        await gate.authenticate(request, Access.CALL)
    request.headers["authorization"] = f"bearer {admin_key(tmp_path / '.cordis')}"
    assert (await gate.authenticate(request, Access.CHANGE)).admin


def test_a_stored_principal_has_what_all_the_keys_of_its_name_have(gate_of):
    gate = gate_of("""auth: {keys: [
        {name: app, key: a, allow: [one, two], approver: true},
        {name: app, key: b, deny: [two/write]},
        {name: app, key: c, allow: [], expires: 2020-01-01},
        {name: old, key: d, expires: 2020-01-01}]}""")
    ann, old = (gate._callers[hash_key(key)].principal({"user_id": "ann"}) for key in "bd")
    app = gate.caller_of(ann)
    may = [app.may(plugin, "write") for plugin in ("one", "two", "three")]
    assert (may, app.is_denied("two", "write"), app.approver) == ([True, False, False], True, False)
    for principal in (old, *map(Principal, ("app", "gone", "local"))):
        with pytest.raises(Failure, match="no longer works"):
            gate.caller_of(principal)
    assert gate_of("plugins: []").caller_of(Principal("local")) is LOCAL


def test_a_stored_token_has_the_rights_that_its_claims_give_now(gate_of):
    gate = gate_of("""auth: {oidc: [{issuer: "https://id.example", audience: [a],
        grants: [{claim: groups, value: leads, allow: [one], approver: true}]}]}""")
    claims = {"iss": "https://id.example", "sub": "ann", "groups": ["leads"], "exp": 1}
    stored = gate._issuers.caller_with(claims).principal({})
    ann = gate.caller_of(stored)
    assert (ann.may("one"), ann.may("two"), ann.approver, ann.admin) == (True, False, True, False)
    with pytest.raises(Failure, match="no longer works"):
        gate.caller_of(replace(stored, claims=claims | {"iss": "https://other.example"}))


async def test_a_name_that_is_added_again_is_another_principal(gate_of, managed):
    async def added(text):
        key = ApiKey(name="app", key=text)
        await managed.add(key, "ops", is_additional=False)
        principal = managed.holders[key.digest].principal({"user_id": "ann"})
        return msgspec.json.decode(msgspec.json.encode(principal), type=Principal)

    gate, first = gate_of("plugins: []"), await added("a")
    assert gate.caller_of(first).name == "app"
    await managed.revoke("app")
    filed = gate_of("auth: {keys: [{name: app, key: c}]}")
    second = await added("b")
    assert len({first.identity, second.identity, Principal("app", "ann").identity}) == 3
    for one in (gate, filed):
        with pytest.raises(Failure, match="no longer works"):
            one.caller_of(first)
