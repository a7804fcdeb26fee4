import json

import pytest

from tests.support.fake_plugin import FakePlugin, rpc_error
from tests.support.gateway import TOOLBOX, Gateway

HTML = '<img src=x onerror="window.injected=1"><b>bold</b>'
BRIEFING = {
    "pipeline_id": "briefing",
    "nodes": [
        {"id": "quick", "capability": "toolbox/add", "input_mapping": {"a": 1, "b": 2}},
        {"id": "slow", "capability": "toolbox/sleep", "input_mapping": {"ms": 120}},
        {"id": "never", "capability": "toolbox/echo", "condition": "$.quick.output.sum == 0"},
        {
            "id": "join",
            "capability": "toolbox/echo",
            "input_mapping": {"sum": "$.quick.output.sum", "slept": "$.slow.output.slept"},
        },
    ],
}


def forecast(params):
    if params.get("city", "").startswith("bad"):
        return rpc_error(-32001, f"no station in {params['city']}")
    return params


@pytest.fixture(scope="module")
def start_shop(tmp_path_factory, request):
    """A gateway with an SDK plugin, a pipeline, a keyed breaker, a fallback and a bad plugin."""

    def start(env=None, toolbox_env=None, **sections):
        directory = tmp_path_factory.mktemp("shop")
        (directory / "briefing.yaml").write_text(json.dumps(BRIEFING))
        weather = FakePlugin(
            forecast,
            name="forecast",
            description=HTML,
            input_schema={"type": "object", "properties": {"city": {"description": HTML}}},
            examples=[{"city": "Lyon"}],
        )
        rejected = FakePlugin(input_schema={"type": "nonsense"})
        breaker = {"key": "weather.{city}", "failure_threshold": 2, "timeout_ms": 600_000}
        plugins = [
            {**TOOLBOX, "env": toolbox_env or {}, "circuit_breaker": {"failure_threshold": 10**6}},
            weather.entry("weather", circuit_breaker=breaker),
            weather.entry("covered", idempotent=True, retry_count=1, fallback=["empty"]),
            rejected.entry("broken"),
        ]
        config = {"plugins": plugins, "pipelines": ["briefing.yaml"], **sections}
        request.addfinalizer(weather.stop)
        request.addfinalizer(rejected.stop)
        gateway = Gateway(directory, config, env=env)
        request.addfinalizer(gateway.stop)
        gateway.wait_for("weather")
        gateway.wait_for("covered")
        return gateway

    return start
