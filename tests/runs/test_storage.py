"""What runs leave in the database and in memory, and for how long."""

import contextlib
import sqlite3
import threading

import pytest
import sqlalchemy as sa

from cordis_harness.auth.keys import Keys
from cordis_harness.config.runs import RunSettings
from cordis_harness.core.events import Events
from cordis_harness.core.failure import Failure
from cordis_harness.core.step import ENDED
from cordis_harness.database.database import Database
from cordis_harness.runs.journal import Journal
from cordis_harness.runs.record import Run, Summary, new_id
from cordis_harness.runs.storage import Storage
from tests.support.fake_plugin import Raw
from tests.support.metrics import Metrics
from tests.support.processes import eventually
from tests.support.runs import ASYNC, decide, key_of, node, reached, submit


def column(gateway, query):
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "cordis.db")) as database:
        return [value for (value,) in database.execute(query)]


@pytest.mark.parametrize("hangs_at", ["begin", "commit"])
async def test_a_refusal_is_in_doubt_exactly_if_the_run_may_be_stored(
    tmp_path, monkeypatch, hangs_at
):
    database, answers = Database(None, tmp_path, Keys.throwaway().derive), threading.Event()
    storage, summary = Storage(database), Summary(target="t", caller="c", trace_id="")
    run = Run(id=new_id(), owner="o", status="running", created_at=0, summary=summary)
    await storage.add(run.replace(id=new_id()), RunSettings())
    sa.event.listen(database._engine, hangs_at, lambda _: answers.wait(30))
    with monkeypatch.context() as patch, pytest.raises(Failure) as refusal:
        patch.setattr("cordis_harness.database.database._TIMEOUT_S", 1)
        await storage.add(run, RunSettings())
    answers.set()
    stored = await storage.write(lambda store, db: store.get(db, run.id, False))
    assert refusal.value.maybe_executed == bool(stored) == (hangs_at == "commit")
    await database.aclose()


@pytest.mark.parametrize("refused", [{"a"}, set()], ids=["it fails", "it is paused"])
def test_a_keyed_call_that_loses_its_database_is_answered_in_doubt(shared_site, postgres, refused):
    site = shared_site
    site.pipeline("flow", [node("a", "reader"), node("b", after="a")])
    gateway, usual, outage = site.start(), site.reader.answer, contextlib.ExitStack()
    site.refused = refused

    def answer(params):
        outage.enter_context(postgres.outage(site.database))
        return usual(params)

    site.reader.answer = answer
    with outage:
        error = gateway.call(target="flow", headers={"idempotency-key": "k"}).json()["error"]
    assert error["data"]["maybe_executed"]


def test_what_is_erased_is_in_none_of_sqlites_files(local_site):
    site = local_site
    site.config["runs"] = {"retention": "1s"}
    site.pipeline("flow", [node("a", input_mapping={"tag": "$.tag"}), node("b", after="a")])
    gateway = site.start()
    site.hold("b")
    submit(gateway, "flow", {"tag": "x" * 20_000})
    site.wait_for("b")
    stored = column(gateway, "SELECT payload FROM cordis_runs")
    stored += map(str.encode, column(gateway, "SELECT output FROM operation_outputs"))
    pieces = [value[at : at + 32] for value in stored for at in range(0, len(value) - 32, 1000)]

    def found():
        files = b"".join(file.read_bytes() for file in gateway.data_dir.glob("cordis.db*"))
        return sum(piece in files for piece in pieces)

    assert found() > 40
    site.release("b")
    eventually(lambda: not found())


def test_checkpoints_count_against_max_bytes_while_they_last(local_site):
    site = local_site
    site.config["runs"] = {"max_bytes_per_principal": 50_000}
    site.reader.answer = lambda _: {"text": "x" * 50_000, "tag": "a"}
    site.pipeline("flow", [node("a", "reader"), node("b", after="a")])
    gateway = site.start()
    site.hold("b")
    run = submit(gateway, "flow")
    site.wait_for("b")
    assert gateway.call(target="writer", headers=ASYNC).status_code == 429
    submit(gateway, "writer", headers=ASYNC | key_of("other"))
    gateway.http.delete(f"/v1/runs/{run}")
    eventually(lambda: gateway.call(target="writer", headers=ASYNC).status_code == 202)


def test_a_contract_that_comes_late_shortens_retention(local_site):
    site = local_site
    site.reader.describe, site.reader.contract["data_retention_policy"] = Raw(503), "1s"
    late = node("b", "reader/read", after="a", fallback_strategy="skip")
    site.pipeline("flow", [node("a"), late])
    gateway = site.start()
    site.hold("a")
    run = submit(gateway, "flow")
    site.reader.describe = None
    eventually(lambda: gateway.call(target="reader").status_code == 200)
    site.release("a")
    reached(gateway, run, "succeeded")
    eventually(lambda: column(gateway, "SELECT payload FROM cordis_runs") == [None])


def test_every_run_is_in_the_metrics(local_site):
    site = local_site
    site.set("writer", approval=True)
    gateway = site.start()
    site.hold("held")
    rejected, cancelled, approved = (submit(gateway, "writer", headers={}) for _ in range(3))
    submit(gateway, "reader", {"tag": "held"})
    gateway.http.headers.update(key_of("root"))
    metrics = Metrics(gateway)
    assert [metrics("stored_runs", status=s) for s in ("running", "waiting")] == [1, 3]
    decide(gateway, rejected, "reject")
    gateway.http.delete(f"/v1/runs/{cancelled}")
    decide(gateway, approved)
    site.release("held")
    eventually(lambda: Metrics(gateway)("stored_runs_ended_total") == 4)
    metrics = Metrics(gateway)
    outcomes = ("rejected", "cancelled", "succeeded")
    assert [metrics("stored_runs_ended_total", outcome=o) for o in outcomes] == [1, 1, 2]
    assert metrics("stored_runs") == 0


def test_of_the_steps_within_one_that_has_ended_only_a_write_is_remembered():
    journal = Journal("run", Events())
    for name, has_written in (("reads", False), ("writes", True)):
        outer = journal.root.child(name)
        outer.child("each").child("0").note("write", has_written)
        outer.child("each").child("0").note(ENDED, "a large result")
        outer.note(ENDED, "its own")
        assert journal.has_written == Journal("run", Events(), journal.entries).has_written
        assert journal.has_written == has_written
    assert {path for path, _, _ in journal.entries} == {("reads",), ("writes",)}
