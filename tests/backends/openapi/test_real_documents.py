"""Well-known APIs' own documents, each against a stand-in on loopback."""

import json
import re
import subprocess
import sys
import time

import pytest

from benchmarks.replay.run import VALIDATOR_PYTHON, WELL_KNOWN, Report, StandIn, load
from tests.backends.openapi.documents import document
from tests.support.fake_plugin import Raw
from tests.support.processes import ROOT, cordis, missing


@pytest.fixture
def installed():
    if not (VALIDATOR_PYTHON.exists() and WELL_KNOWN["github"].exists()):
        missing("the API documents and openapi-core are not installed; see .ci/setup.d/backends.sh")


@pytest.mark.parametrize("name", WELL_KNOWN)
def test_every_operation_is_served(installed, name):
    load(WELL_KNOWN[name], report := Report())
    assert report.findings == []
    assert report.counts["served"] > 150


def test_a_sample_of_each_replays(installed):
    command = [sys.executable, "-m", "benchmarks.replay", "--sample", "12"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    total = json.loads(done.stdout.splitlines()[-1])
    assert total["called"] >= 55
    assert not total.keys() & {"refused", "withheld", "disputed"}, done.stdout


def test_the_stand_in_notices_a_wrong_request(installed, tmp_path, start_gateway):
    def described(kind):
        parameters = [{"name": "n", "in": "query", "required": True, "schema": {"type": kind}}]
        return json.dumps(document({"/x": {"get": {"parameters": parameters}}}))

    (tmp_path / "true.json").write_text(described("integer"))
    (tmp_path / "wrong.json").write_text(described("string"))
    with StandIn(tmp_path / "true.json") as stand_in:
        entry = {
            "protocol": "openapi",
            "endpoint": stand_in.url,
            "spec": str(tmp_path / "wrong.json"),
        }
        gateway = start_gateway({"plugins": [{"name": "api", **entry}]})
        stand_in.ask(plan=["GET", "/x"])
        for value, faults in (("7", 0), ("seven", 1)):
            gateway.result("get_x", {"n": value})
            assert len(stand_in.ask(judge=True)["faults"]) == faults


def test_the_github_recipe_works_as_written(installed, tmp_path, start_gateway):
    recipe = (ROOT / "docs/existing-tools.md").read_text().partition("### GitHub")[2]
    config = re.search(r"```yaml\n(.*?)```", recipe, re.DOTALL)[1]
    commands = re.findall(r"^cordis (call .*)", recipe.partition("\n## ")[0], re.MULTILINE)
    (tmp_path / "node_modules").symlink_to(WELL_KNOWN["github"].parents[3])
    with StandIn(WELL_KNOWN["github"]) as stand_in:
        config = config.replace("https://api.github.com", stand_in.url)
        assert "https:" not in config
        gateway = start_gateway(config + "server: {port: 0}", env={"GITHUB_TOKEN": "made-up-token"})
        operations = ("/repos/{owner}/{repo}/issues", "/repos/{owner}/{repo}/contents/{path}")
        for command, path in zip(commands, operations, strict=True):
            plan = stand_in.ask(plan=["GET", path])
            stand_in.ask(answer=0)
            assert json.loads(gateway.cli(*command.split()).stdout) == plan["answers"][0]["value"]
        assert stand_in.ask(seen=True)["target"].endswith("/contents/src/main.py")
        assert stand_in.ask(seen=True)["headers"]["authorization"] == "Bearer made-up-token"
    names = [tool["function"]["name"] for tool in gateway.http.get("/v1/tools").json()["tools"]]
    assert "github__issues__create" in names


def test_check_waits_for_a_document_that_takes_long(tmp_path, server):
    parameter = b"{name: a, in: query, schema: {type: text}}"
    text = b"openapi: 3.1.0\npaths: {/x: {get: {parameters: [%b]}}}" % parameter
    server.answer = lambda seen: time.sleep(4) or Raw(200, text)
    entry = server.entry("api", protocol="openapi")
    (tmp_path / "harness.yaml").write_text(json.dumps({"plugins": [entry]}))
    said = cordis("check", cwd=tmp_path).stdout
    assert "not checked" not in said
    assert "a slip in input_schema of get_x" in said
