"""One set of tests for every kind of registry."""

import asyncio
import contextlib
import json
import uuid

import pytest

from cordis_harness.config.harness import ConfigFile
from cordis_harness.registry.stores import new_store
from cordis_protocol.findings import ConfigError
from tests.support.cluster import Etcd, Redis, section
from tests.support.processes import eventually, freeze

SERVERS = {"etcd": Etcd, "redis": Redis}
every_kind = pytest.mark.parametrize("registry", ["memory", "local", *SERVERS], indirect=True)
lasting = pytest.mark.parametrize("registry", ["local", *SERVERS], indirect=True)
shared = pytest.mark.parametrize("registry", SERVERS, indirect=True)
own_server = pytest.mark.parametrize("kind", SERVERS.values())


@pytest.fixture(scope="module")
def registry(request, tmp_path_factory):
    """Gives the settings of a fresh, empty registry."""
    if request.param not in SERVERS:
        yield lambda: {"type": request.param}
        return
    server = SERVERS[request.param](tmp_path_factory.mktemp(request.param))
    yield lambda: section(server, prefix=f"/{uuid.uuid4()}/")
    server.kill()


@contextlib.asynccontextmanager
async def opened(directory, settings):
    """`store.seen` is what a subscriber to `a/` was last given."""
    directory.mkdir(exist_ok=True)
    (directory / "harness.yaml").write_text(json.dumps({"cordis": {"registry": settings}}))
    store = new_store(ConfigFile(directory / "harness.yaml"))
    store.subscribe("a/", lambda entries: setattr(store, "seen", entries))
    await store.start()
    try:
        yield store
    finally:
        await store.close()


async def put(store, key, value):
    await store.update(key, lambda _: value)


async def until(check):
    await asyncio.to_thread(eventually, check)


@every_kind
async def test_a_subscriber_has_seen_a_change_on_return(registry, tmp_path):
    async with opened(tmp_path, registry()) as store:
        value = {"big": 2**70, "text": "杭州 🌧", "list": [False, 0.1]}
        await put(store, "a/杭州", value)
        await put(store, "b/other", 1)
        assert store.seen == {"杭州": value}
        await put(store, "a/杭州", None)
        await put(store, "a/never-there", None)
        assert store.seen == {}


@every_kind
async def test_updates_at_once_all_count(registry, tmp_path):
    async with opened(tmp_path, registry()) as store:
        await asyncio.gather(*(store.update("a/n", lambda n: (n or 0) + 1) for _ in range(10)))
        assert store.seen == {"n": 10}


@every_kind
async def test_a_change_that_raises_changes_nothing(registry, tmp_path):
    async with opened(tmp_path, registry()) as store:
        await put(store, "a/n", 0)
        with pytest.raises(ZeroDivisionError):
            await store.update("a/n", lambda n: 1 / n)
        await store.update("a/n", lambda n: n + 2)
        assert store.seen == {"n": 2}


@lasting
async def test_entries_outlive_the_gateway(registry, tmp_path):
    settings = registry()
    async with opened(tmp_path, settings) as store:
        await put(store, "a/n", 1)
    async with opened(tmp_path, settings) as store:
        assert store.seen == {"n": 1}


@shared
async def test_gateways_that_update_one_entry_at_once_lose_nothing(registry, tmp_path):
    settings = registry()
    async with opened(tmp_path / "1", settings) as one, opened(tmp_path / "2", settings) as two:
        updates = (s.update("a/n", lambda n: (n or 0) + 1) for s in (one, two) * 15)
        await asyncio.gather(*updates)
        await until(lambda: one.seen == two.seen == {"n": 30})


@shared
async def test_another_registry_gets_nothing_from_the_copy_on_disk(registry, tmp_path):
    async with opened(tmp_path, registry()) as store:
        await put(store, "a/n", 1)
    async with opened(tmp_path, registry()) as store:
        await put(store, "a/m", 2)
        assert store.seen == {"m": 2}


@own_server
async def test_a_server_that_comes_back_empty_is_refilled(kind, start_server, tmp_path):
    server = start_server(kind)
    async with opened(tmp_path / "1", section(server)) as store:
        await put(store, "a/n", 1)
    server.kill()
    async with opened(tmp_path / "1", section(server)) as store:
        assert store.seen == {"n": 1}
        with pytest.raises(OSError):
            await put(store, "a/n", 2)
        server.start(empty=True)
        async with opened(tmp_path / "2", section(server)) as newcomer:
            await until(lambda: newcomer.seen == {"n": 1})
            await put(newcomer, "a/n", None)
            await until(lambda: store.seen == {})


@own_server
async def test_a_frozen_server_holds_nothing_up_for_ever(kind, start_server, tmp_path):
    server = start_server(kind)
    async with opened(tmp_path, section(server)) as store:
        await put(store, "a/n", 1)
        freeze(server.process.pid)
        with pytest.raises(OSError):
            await put(store, "a/n", 2)
        assert store.seen == {"n": 1}


async def test_etcd_logs_in_and_passes_over_a_dead_endpoint(start_server, tmp_path):
    dead, server = start_server(Etcd), start_server(Etcd)
    dead.kill()
    server.require_password("marker-password")
    settings = section(server, username="root", password="marker-password")
    settings["endpoints"].insert(0, dead.url)
    async with opened(tmp_path / "1", settings) as one, opened(tmp_path / "2", settings) as two:
        await put(one, "a/n", 1)
        await until(lambda: two.seen == {"n": 1})
    async with opened(tmp_path / "3", settings | {"password": "marker-wrong"}) as store:
        with pytest.raises(OSError, match="invalid user ID or password"):
            await put(store, "a/n", 2)


async def test_redis_logs_in(start_server, tmp_path, caplog):
    server = start_server(Redis, "--requirepass", "marker-password")
    async with opened(tmp_path / "1", section(server, password="marker-password")) as store:
        await put(store, "a/n", 1)
    wrong = {"type": "redis", "endpoints": [server.url.replace("//", "//:marker-wrong@")]}
    async with opened(tmp_path / "2", wrong) as store:
        await until(lambda: "the registry is not usable" in caplog.text)
        assert store.seen == {}
    assert "marker" not in caplog.text


async def test_a_damaged_entry_or_another_format_is_not_used(start_server, tmp_path):
    server = start_server(Redis)
    async with opened(tmp_path, section(server)) as store:
        await put(store, "a/n", 1)
        server.cli("HSET", "/cordis/registry/", "a/bad", "{", "a/good", "2")
        server.cli("PUBLISH", "/cordis/registry/", "")
        await until(lambda: store.seen == {"n": 1, "good": 2})
        server.cli("HSET", "/cordis/registry/", "format", "2")
        with pytest.raises(OSError, match="format"):
            await put(store, "a/n", 3)


@pytest.mark.parametrize("text", ["{", "[]", '{"format": 2, "entries": {}}', '{"format": 1}'])
async def test_a_damaged_local_file_is_named(text, tmp_path):
    (tmp_path / ".cordis").mkdir()
    (tmp_path / ".cordis" / "registry.json").write_text(text)
    with pytest.raises(ConfigError, match=r"registry\.json"):
        async with opened(tmp_path, {"type": "local"}):
            pass


async def test_a_redis_user_with_no_channel_rights_writes_and_follows(start_server, tmp_path):
    server = start_server(Redis)
    server.cli("ACL", "SETUSER", "app", "on", ">password", "~*", "resetchannels", "+@all")
    settings = section(server, username="app", password="password")
    async with opened(tmp_path / "one", settings) as one, opened(tmp_path / "two", settings) as two:
        await put(one, "a/key", 1)
        assert one.seen == {"key": 1}
        await until(lambda: two.seen == {"key": 1})
