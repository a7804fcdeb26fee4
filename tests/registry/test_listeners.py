from cordis_harness.registry.store import LocalStore


async def test_a_listener_that_raises_is_logged_and_harms_no_other(caplog):
    store, seen = LocalStore(None), []
    store.subscribe("a/", lambda entries: entries["absent"])
    store.subscribe("a/", seen.append)
    await store.update("a/x", lambda _: 1)
    await store.update("a/x", lambda old: old + 1)
    assert seen == [{}, {"x": 1}, {"x": 2}]
    assert [record.exc_info[0] for record in caplog.records] == [KeyError] * 3
