"""A name in the config gets another key: for someone else, or as its holder's rotation."""

import pytest

from cordis_harness.config.governance import hash_key
from tests.credentials.world import KEYS, bearer, put, who

OLD, NEW = {"name": "app", "key": "old-key"}, {"name": "app", "key": "new-key"}
HEIR = NEW | {"first_key_hash": hash_key("old-key")}


@pytest.fixture
def config_with(vendor):
    def config_with(*keys, credentials=True):
        own = {"type": "per_user"} if credentials else None
        plugins = [vendor.plugin("api", own), vendor.plugin("api", own, name="held", approval=True)]
        return {"auth": {"keys": [KEYS[0], *keys]}, "plugins": plugins}

    return config_with


def call_as_ann(gateway, plugin, key, **headers):
    headers |= bearer(key)
    return gateway.call("whoami", plugin=plugin, context={"user_id": "ann"}, headers=headers)


def test_a_new_key_has_its_names_state_only_if_it_names_the_first(config_with, start_gateway):
    def has(key):
        repeat = call_as_ann(gateway, "api", key, **{"idempotency-key": "once"}).json()
        return {
            "connection": who(gateway, "api", user="ann", key=key) == "ann",
            "run": gateway.http.get(runs[0], headers=bearer(key)).is_success,
            "answer": repeat.get("meta", {}).get("replayed", False),
        }

    def approved(run):
        gateway.http.post(f"{run}/approve").raise_for_status()
        return gateway.http.get(run, params={"wait_ms": 30_000}).json()

    gateway = start_gateway(config_with(OLD), key="ops-key")
    for plugin in ("api", "held"):
        put(gateway, plugin, "ann", key="old-key")
    call_as_ann(gateway, "api", "old-key", **{"idempotency-key": "once"}).raise_for_status()
    runs = [call_as_ann(gateway, "held", "old-key").headers["location"] for _ in range(2)]
    assert all(has("old-key").values())

    gateway.reload(config_with(NEW)).raise_for_status()
    assert has("new-key") == {"connection": False, "run": False, "answer": False}
    assert approved(runs[1])["error"]["data"]["kind"] == "forbidden"
    gateway.wait_until(lambda: "'app' has another key" in gateway.output)

    gateway.reload(config_with(HEIR, OLD)).raise_for_status()
    assert all([*has("old-key").values(), *has("new-key").values()])
    gateway.stop()
    gateway = start_gateway(config_with(HEIR), directory=gateway.directory, key="ops-key")
    assert all(has("new-key").values())
    assert approved(runs[0])["result"] == "ann"


def test_keys_that_share_a_name_must_say_which_was_first(config_with, start_gateway):
    gateway = start_gateway(config_with(OLD), key="ops-key")
    other = OLD | {"first_key_hash": hash_key("another")}
    for keys, says in (
        ((OLD, NEW), "give one of them `first_key_hash`"),
        ((HEIR, other), "another `first_key_hash`"),
        ((NEW | {"first_key_hash": "old-key"},), "64 hex digits"),
    ):
        refused = gateway.reload(config_with(*keys))
        assert (refused.is_success, "old-key" in refused.text) == (False, False)
        assert says in refused.text
    gateway.reload(config_with(OLD, NEW, credentials=False)).raise_for_status()
    assert "`first_key_hash`" in "".join(
        vars(gateway.cli("check"))[k] for k in ("stdout", "stderr")
    )
    managed = {"name": "bot", "first_key_hash": HEIR["first_key_hash"]}
    assert gateway.http.post("/api/v1/keys", json=managed).status_code == 400
