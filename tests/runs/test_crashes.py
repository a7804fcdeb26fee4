"""Runs whose gateway is killed, stopped or frozen."""

import signal

from tests.support.audit_log import audit_records
from tests.support.fake_plugin import DROP
from tests.support.processes import eventually, freeze, in_background, listens
from tests.support.runs import node, reached, submit


def chain(*plugins, prefix="n"):
    names = [f"{prefix}{number}" for number in range(len(plugins))]
    return list(map(node, names, plugins, [None, *names]))


def test_runs_go_on_after_a_kill_and_no_write_is_sent_twice(site):
    """On PostgreSQL the first gateway stays dead."""
    site.pipeline("reading", chain("writer", "reader", "writer", prefix="r"))
    site.pipeline("writing", chain("reader", "writer", "reader", prefix="w"))
    covered = node("covered", fallback_strategy=[{"plugin": "spare"}])
    site.pipeline("covered", [covered])
    site.config["plugins"].append(site.writer.entry("spare"))
    items = {"for_each": "$.input.tags", "input_mapping": {"tag": "$.item"}, "max_concurrency": 3}
    site.pipeline("items", [node("each", "reader", **items), node("beside")])
    site.pipeline("failing", [node("each", **items)])
    first = site.start("a")
    heir = site.start("b") if site.database else None
    held = ("r1", "w1", "covered", "i0", "f1", "single")
    site.hold(*held, "f0")
    site.refused.add("f0")
    runs = {name: submit(first, name) for name in ("reading", "writing", "covered")}
    runs["items"] = submit(first, "items", {"tags": ["i0", "i1", "i2", "i3"]})
    runs["failing"] = submit(first, "failing", {"tags": ["f0", "f1"]})
    runs["single"] = submit(first, "writer", {"tag": "single"})
    site.wait_for(*held, "i3", "beside")
    site.release("f0")
    eventually(lambda: audit_records(first.data_dir, status="DECLINED"))
    reached(first, submit(first, "writer", {"tag": "later"}))  # so the others' ends are stored
    site.pipeline("reading", chain("reader", prefix="edited"))
    before = site.tags
    first.kill()
    site.release(*held)

    heir = heir or site.start("a")
    ended = {name: reached(heir, run) for name, run in runs.items()}
    assert site.tags == sorted([*before, "r1", "r2", "i0"])
    assert ended["reading"]["result"] == {"tag": "r2", "after": "r1"}
    assert ended["items"]["result"]["each"] == [{"tag": f"i{n}"} for n in range(4)]
    for name in ("writing", "covered", "failing", "single"):
        assert ended[name]["error"]["data"]["maybe_executed"], name
    assert ended["failing"]["error"]["data"]["item"] == 1
    assert ended["writing"]["nodes"]["w0"]["status"] == "success"
    keys = {h.headers["idempotency-key"] for h in site.reader.hits if h.params["tag"] == "r1"}
    assert len(keys) == 1
    eventually(lambda: len(audit_records(heir.data_dir, action_type="interrupt")) == 4)


def test_a_stop_finishes_calls_in_flight_and_hands_runs_on(site):
    site.pipeline("flow", chain("writer", "writer"))
    site.pipeline("slow", chain("writer", "reader", prefix="s"))
    site.config["server"] = {"shutdown_grace_s": 3}
    first = site.start()
    site.hold("n0", "s1")
    runs = [submit(first, name) for name in ("flow", "slow")]
    site.wait_for("n0", "s1")
    stopping = in_background(first.stop)
    eventually(lambda: not listens(first.port))
    site.release("n0")
    assert stopping.result() == 0
    assert site.tags == ["n0", "s0", "s1"]
    site.release("s1")
    second = site.start()
    assert [reached(second, run)["run"]["status"] for run in runs] == ["succeeded"] * 2
    assert site.tags == ["n0", "n1", "s0", "s1", "s1"]
    assert not [line for line in first.log_lines() if line["level"] == "ERROR"]


def test_a_frozen_gateway_does_not_write_beside_its_successor(shared_site):
    site = shared_site
    site.pipeline("flow", chain("reader", "writer", "writer"))
    site.pipeline("cancelled", chain("reader", "writer", prefix="c"))
    frozen, heir = site.start("a"), site.start("b")
    site.hold("n0", "n1", "c0")
    run, cancelled = submit(frozen, "flow"), submit(frozen, "cancelled")
    site.wait_for("n0", "c0")
    freeze(frozen.pid)
    try:
        assert heir.http.delete(f"/v1/runs/{cancelled}").json()["run"]["status"] == "cancelled"
        site.release("n0", "c0")
        site.wait_for("n1")
    finally:
        frozen.popen.send_signal(signal.SIGCONT)
    eventually(lambda: len(audit_records(frozen.data_dir, action_type="pipeline")) == 2)
    site.release("n1")
    assert reached(frozen, run)["run"]["status"] == "succeeded"
    assert site.tags == ["c0", "n0", "n0", "n1", "n2"]


def test_an_ordinary_for_each_tells_of_an_uncertain_write(local_site):
    site = local_site
    items = {"for_each": ["no", "lost"], "input_mapping": {"tag": "$.item"}}
    site.pipeline("flow", [node("each", **items, fallback_strategy="skip")])
    usual, gateway = site.writer.answer, site.start()
    site.refused.add("no")

    def answer(params):
        if params["tag"] == "no":
            return usual(params)
        eventually(lambda: audit_records(gateway.data_dir, status="DECLINED"))
        return DROP

    site.writer.answer = answer
    assert gateway.call(target="flow").json()["meta"]["fallback"]["maybe_executed"]
