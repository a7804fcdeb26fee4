"""An ordinary call that is stored only once it has to wait."""

import json
import time

from cordis_harness.app.gateway import Gateway
from cordis_harness.catalog import dispatcher
from cordis_harness.config.harness import Config
from cordis_harness.core.call import Call, CallRequest, Name
from cordis_harness.core.cohorts import Cohorts
from cordis_harness.core.principal import LOCAL
from cordis_runtime.logs import LogWriter
from tests.support.runs import node


async def test_a_run_keeps_the_pipeline_that_it_ran_despite_a_reload_on_its_way(
    tmp_path, fake_plugin, monkeypatch
):
    def write_flow(name):
        (tmp_path / "flow.yaml").write_text(json.dumps({"nodes": [node(name, "pay")]}))

    async def regroup():
        if call.step and not edits:  # it has been found once, and is about to be found again
            edits.append(write_flow("new"))
            await gateway.reloader.reload(LOCAL)

    write_flow("old")
    config = {"plugins": [fake_plugin().entry("pay", approval=True)], "pipelines": ["flow.yaml"]}
    (tmp_path / "harness.yaml").write_text(json.dumps(config))
    gateway, edits = Gateway(Config(tmp_path / "harness.yaml"), {}, LogWriter()), []
    monkeypatch.setattr(Cohorts, "admit", lambda _: True)
    monkeypatch.setattr(dispatcher, "regroup", regroup)
    request = CallRequest(Name("pipeline", "flow"), {}, LOCAL.principal({}), intent_trace=("http",))
    call = Call(request, LOCAL, time.monotonic())
    async with gateway.running():
        await gateway._catalog.settled(10)
        waiting = (await gateway.dispatcher.call(call)).result
        payload = (await gateway._runs.get(LOCAL, waiting.data["run"]["id"])).payload
    assert [pending.node for pending in payload.pending] == ["new"]
    assert b'"new"' in payload.pipelines["flow"]
