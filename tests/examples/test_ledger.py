"""The ledger example, against a real Ethereum development node."""

import shutil
import subprocess
import sys

from cordis_runtime.ports import free_port
from tests.support.processes import ROOT, environment, needs

LEDGER = ROOT / "examples" / "ledger"


def test_what_is_anchored_on_the_chain_exposes_a_rolled_back_log(
    start_gateway, start_process, fake_plugin, tmp_path
):
    port = free_port()
    options = ["--server.host", "127.0.0.1", "--server.port", port, "--logging.quiet"]
    node = {"ETH_RPC_URL": start_process([needs("ganache"), *options], port=port).url}
    config = {
        "plugins": [fake_plugin().entry(), {"name": "ledger", "path": str(LEDGER), "env": node}],
        "audit": {"anchor": {"plugin": "ledger", "interval_s": 0.1}},
    }
    gateway = start_gateway(config)
    audit, earlier = gateway.data_dir / "audit", tmp_path / "earlier"
    gateway.result("work")
    gateway.wait_until(lambda: gateway.output.count("anchored up to") == 1)
    shutil.copytree(audit, earlier, ignore=shutil.ignore_patterns(".*"))

    forged = {"chain": "c", "seq": 1, "hash": "0" * 64, "signature": ""}
    assert "Only the gateway" in gateway.call("ledger.anchor", forged).text
    gateway.wait_until(lambda: gateway.output.count("anchored up to") == 2)
    gateway.stop()

    anchors = subprocess.check_output(
        [sys.executable, LEDGER / "ethereum.py"], env=environment(node), text=True
    )
    whole = gateway.cli("audit", "verify", "--anchors", "-", stdin=anchors)
    assert whole.returncode == 0 and "2 anchor(s) match" in whole.stdout

    shutil.rmtree(audit)
    earlier.rename(audit)
    assert gateway.cli("audit", "verify").returncode == 0
    rolled_back = gateway.cli("audit", "verify", "--anchors", "-", stdin=anchors)
    assert rolled_back.returncode == 1 and "anchored, and gone" in rolled_back.stdout
