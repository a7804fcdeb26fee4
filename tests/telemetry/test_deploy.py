"""The files in `deploy/`, against a real Prometheus that scrapes a real gateway."""

import json
import re
import subprocess

import httpx
import pytest

from cordis_runtime.ports import free_port
from tests.support.metrics import Metrics
from tests.support.processes import ROOT, eventually, needs

RULES = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/cordis.json").read_text())


def traffic(shop):
    shop.http.post("/api/v1/pipelines/briefing/run", json={})
    shop.call(plugin="weather", params={"city": "bad"})
    shop.call(plugin="covered", params={"city": "bad"})
    shop.call("total", {"result": 1})
    shop.call("unknown")


@pytest.fixture(scope="module")
def shop(start_shop):
    shop = start_shop()
    traffic(shop)
    return shop


def promtool(*arguments, stdin=None):
    command = [needs("promtool"), *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_promtool_accepts_the_metrics_and_the_rules(shop):
    promtool("check", "metrics", stdin=Metrics(shop).text)
    promtool("check", "config", RULES.with_name("prometheus.yml"))


def test_the_rules_and_the_docs_name_real_metrics(shop):
    served = set(re.findall(r"^# TYPE (cordis_\w+)", Metrics(shop).text, re.MULTILINE))
    used = set(re.findall(r"cordis_\w+", RULES.read_text().replace("_bucket", "")))
    assert used and used <= served
    documented = re.findall(r"`(cordis_\w+)`", (ROOT / "docs/observability.md").read_text())
    assert {name for name in served if "_audit_" not in name} <= set(documented)


def test_every_panel_gets_data_and_alerts_fire(shop, start_process, tmp_path):
    config = RULES.with_name("prometheus.yml").read_text()
    config = config.replace("15s", "500ms").replace("8080", str(shop.port))
    (tmp_path / "prometheus.yml").write_text(config.replace("alerts.yml", str(RULES)))
    port = free_port()
    options = [  # all explicit: Debian's build defaults to the machine's own files
        f"--config.file={tmp_path / 'prometheus.yml'}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    prometheus = start_process([needs("prometheus"), *options], port=port)

    def values(expression):
        variables = {"$plugin": ".*", "$__rate_interval": "1m", "$__range": "1h"}
        query = re.sub(r"\$\w+", lambda found: variables[found[0]], expression)
        url = f"{prometheus.url}/api/v1/query"
        response = httpx.get(url, params={"query": query}, trust_env=False)
        if response.status_code == 503:  # starting
            return []
        results = response.raise_for_status().json()["data"]["result"]
        return [result["value"][1] for result in results if result["value"][1] != "NaN"]

    waiting = {target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]}
    waiting |= {
        'ALERTS{alertname="CordisContractViolated", alertstate="firing", method="total"}',
        'ALERTS{alertname="CordisPluginDown", plugin="broken"}',
        'ALERTS{alertname="CordisCircuitKeepsOpening", plugin="weather"}',
        'ALERTS{alertname="CordisHighErrorRate", plugin="weather"}',
        'ALERTS{alertname="CordisHighFallbackRate", plugin="covered"}',
    }

    def all_have_data():
        traffic(shop)
        waiting.difference_update([expression for expression in waiting if values(expression)])
        return not waiting

    try:
        eventually(all_have_data, timeout=60, interval=0.5)
    finally:
        assert not waiting
    (matrix,) = (panel for panel in DASHBOARD["panels"] if panel["title"] == "Breaker matrix")
    assert values(matrix["targets"][0]["expr"].replace("$plugin", "weather")) == ["2"]
    assert not values('ALERTS{plugin="toolbox", method=~"add|echo|sleep|"}')
