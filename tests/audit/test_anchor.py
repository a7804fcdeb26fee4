import json

from tests.support.fake_plugin import Raw

ANCHOR = {"anchor": {"plugin": "ledger", "interval_s": 0.01}}


def test_a_ledger_that_hangs_or_fails_blocks_no_call_and_catches_up(start_gateway, fake_plugin):
    ledger = fake_plugin(name="store")
    ledger.answer = lambda params: [ledger.hang(), Raw(500)][1]
    gateway = start_gateway(fake_plugin().entry(), ledger.entry("ledger"), audit=ANCHOR)
    gateway.result("work")
    gateway.wait_until(lambda: ledger.hits)
    assert [gateway.result("work", {"n": n}) for n in range(5)] == [{"n": n} for n in range(5)]

    ledger.answer = lambda params: {}
    ledger.release.set()
    gateway.wait_until(lambda: "anchored up to" in gateway.output)
    assert "could not be anchored" in gateway.output
    gateway.stop()
    assert len(ledger.hits) == 2  # its own calls are no reason to anchor again
    anchors = "\n".join(json.dumps(hit.params) for hit in ledger.hits)
    result = gateway.cli("audit", "verify", "--anchors", "-", stdin=anchors)
    assert result.returncode == 0 and "2 anchor(s) match" in result.stdout


def test_the_last_records_are_anchored_at_shutdown(start_gateway, fake_plugin):
    ledger = fake_plugin(name="store")
    gateway = start_gateway(
        fake_plugin().entry(), ledger.entry("ledger"), audit={"anchor": {"plugin": "ledger"}}
    )
    gateway.result("work")
    assert gateway.stop() == 0
    assert [hit.params["seq"] for hit in ledger.hits] == [2]
