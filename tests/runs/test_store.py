"""The table of runs, and the turns that checkpoints take."""

import threading

import sqlalchemy as sa

from cordis_harness.auth.keys import Keys
from cordis_harness.config.runs import RunSettings
from cordis_harness.database.database import Database
from cordis_harness.runs.record import Run, Summary, new_id
from cordis_harness.runs.semaphore import PrioritySemaphore
from cordis_harness.runs.store import Store
from tests.support.processes import eventually


async def test_no_statement_slows_with_the_number_of_stored_runs(tmp_path):
    """SQLite counts its own instructions."""
    database = Database(None, tmp_path, Keys.throwaway().derive)
    store, limits = Store(database.cipher), RunSettings()
    summary = Summary(target="t", caller="c", trace_id="")

    def add(connection, owner, key=None):
        run = Run(
            id=new_id(), owner=owner, status="running", created_at=0, summary=summary, key=key
        )
        return store.add(connection, run, limits)

    def fill(connection, count):
        for _ in range(count):
            store.change(connection, add(connection, "busy"), {"status": "succeeded"})

    def cost(connection: sa.Connection):
        ticks, raw = [], connection.connection.dbapi_connection
        raw.set_progress_handler(lambda: ticks.append(1), 1)
        run = add(connection, "quiet", new_id())
        assert store.get(connection, run.id, True) == store.by_key(connection, run.key) == run
        for owner in (None, "busy", "quiet"):
            for status in (None, "waiting", "succeeded"):
                store.newest(connection, owner, status, run.id, 5)
        assert [row.id for row in store.running(connection)] == [run.id]
        assert store.due(connection, 5) == []
        store.change(connection, run, {"status": "failed"})
        raw.set_progress_handler(None, 1)
        return len(ticks)

    await database.run(lambda connection: fill(connection, 20))
    few = await database.run(cost)
    await database.run(lambda connection: fill(connection, 1000))
    assert await database.run(cost) < few + 500
    await database.aclose()


def test_the_lowest_rank_goes_first():
    turns, order = PrioritySemaphore(1), []

    def take(rank):
        with turns.taken(rank):
            order.append(rank)

    threads = [threading.Thread(target=take, args=(rank,)) for rank in "cab"]
    with turns.taken():
        for thread in threads:
            thread.start()
        eventually(lambda: len(turns._waiting) == 3)
    for thread in threads:
        thread.join()
    assert order == list("abc")
