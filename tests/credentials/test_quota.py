"""One caller stores only so many connections and flows, under however many user ids."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from cordis_harness.auth.keys import Keys, new_master_key
from cordis_harness.credentials.store import Store
from cordis_harness.database.database import Database
from tests.credentials.world import KEYS, bearer, delete, pat, put, who
from tests.support.gateway import Gateway
from tests.support.processes import frozen


@pytest.fixture
def start(vendor, tmp_path_factory):
    plugin = vendor.plugin("api", {"type": "per_user", "max_per_caller": 2})
    env = {"CORDIS_MASTER_KEY": new_master_key()}

    def start(**config):
        config |= {"auth": {"keys": KEYS}, "plugins": [plugin]}
        gateway = Gateway(tmp_path_factory.mktemp("quota"), config, key="ops-key", env=env)
        stack.callback(gateway.stop)
        gateway.wait_for("api")
        return gateway

    with contextlib.ExitStack() as stack:
        yield start


def try_put(gateway, user):
    url, body = gateway.http.base_url.join("/v1/connections/api"), {"token": pat(user)}
    options = {"headers": bearer("app-key"), "trust_env": False, "timeout": 60}
    return httpx.put(url, params={"user_id": user}, json=body, **options)


def test_a_full_caller_is_refused_until_it_deletes_and_leaves_no_rows_behind(start):
    gateway = start()
    put(gateway, "api", "ann")
    put(gateway, "api", "bob")
    refused = try_put(gateway, "cy")
    assert refused.status_code == 403
    assert "`credentials.max_per_caller` is 2" in refused.json()["error"]["message"]
    put(gateway, "api", "bob")  # replaced
    put(gateway, "api", "kim", key="kim-key")  # another caller

    delete(gateway, "api", "bob")
    for user in ("cy", "dee", "eve"):
        put(gateway, "api", user)
        assert who(gateway, "api", user=user) == user
        delete(gateway, "api", user)
    assert who(gateway, "api", user="ann") == "ann"
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "cordis.db")) as db:
        assert db.execute("SELECT count(*) FROM cordis_connections").fetchone() == (3,)


def test_gateways_share_the_limit_and_hear_of_a_deletion_whose_row_is_gone(start, postgres):
    database = postgres.new_database()
    first, second = start(database=database), start(database=database)
    users = [f"user{n}" for n in range(8)]
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(try_put, [first, second] * 4, users))
    assert sorted(answer.status_code for answer in answers) == [200] * 2 + [403] * 6
    leaves, stays = (user for user, a in zip(users, answers, strict=True) if a.is_success)
    assert [who(second, "api", user=user) for user in (leaves, stays)] == [leaves, stays]

    with frozen(second.pid):
        delete(first, "api", leaves)
        put(first, "api", "new")
    second.wait_until(lambda: who(second, "api", user=leaves) == "auth_required")
    assert who(second, "api", user=stays) == stays


@pytest.mark.parametrize("is_shared", [False, True])
async def test_a_callers_oldest_flows_give_way_to_its_own_alone(
    request, tmp_path, monkeypatch, is_shared
):
    monkeypatch.setattr("cordis_harness.credentials.store._MAX_FLOWS_OF_CALLER", 20)
    url = request.getfixturevalue("postgres").new_database() if is_shared else None
    async with contextlib.aclosing(Database(url, tmp_path, Keys.throwaway().derive)) as database:
        store = Store(database, b"k")
        begun = [("kim", None), *[("one", "ann")] * 18, *(("app", f"user{n}") for n in range(25))]
        for n, identity in enumerate(begun):
            await store.put_flow(str(n), identity, n, 900)
        kept = [n for n in range(44) if await store.flow(str(n), int, take=False) is not None]
    assert kept == [0, *range(3, 19), *range(24, 44)]
