"""The MCP project's conformance suite. docs/mcp.md names the same scenarios."""

import itertools
import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from cordis_protocol import mcp
from tests.api.mcp.conformance_server import FORMS, PROMPTS, TEXT, ConformanceServer, error
from tests.support.gateway import Gateway
from tests.support.processes import ROOT, needs
from tests.support.upstreams import PEERS, tool
from tests.support.workshop import IMAGE, with_progress

LEGACY = mcp.LEGACY[0]
IN_BOTH_ERAS = [
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "tools-call-with-progress",
    "json-schema-2020-12",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
    "completion-complete",
    "resources-list",
    "resources-read-text",
    "resources-read-binary",
    "resources-templates-read",
    "prompts-list",
    "prompts-get-simple",
    "prompts-get-with-args",
    "prompts-get-embedded-resource",
    "prompts-get-with-image",
]
SCENARIOS = {
    LEGACY: [
        *IN_BOTH_ERAS,
        "server-initialize",
        "server-session-lifecycle",
        "ping",
        "server-sse-polling",
        "resources-subscribe",
        "resources-unsubscribe",
        "tools-call-elicitation",
        "elicitation-sep1034-defaults",
        "elicitation-sep1330-enums",
    ],
    mcp.MODERN: [
        *IN_BOTH_ERAS,
        "server-stateless",
        "caching",
        "http-header-validation",
        "http-custom-header-server-validation",
        "sep-2164-resource-not-found",
        "input-required-result-basic-elicitation",
        "input-required-result-request-state",
        "input-required-result-multi-round",
        "input-required-result-missing-input-response",
        "input-required-result-non-tool-request",
        "input-required-result-result-type",
        "input-required-result-unsupported-methods",
        "input-required-result-tampered-state",
        "input-required-result-ignore-extra-params",
        "input-required-result-validate-input",
    ],
}
AS_A_CLIENT = [
    (LEGACY, "initialize"),
    (LEGACY, "sse-retry"),
    (mcp.MODERN, "tools_call"),
    (mcp.MODERN, "request-metadata"),
    (mcp.MODERN, "http-standard-headers"),
    (mcp.MODERN, "http-custom-headers"),
    (mcp.MODERN, "http-invalid-tool-headers"),
    (mcp.MODERN, "json-schema-ref-no-deref"),
]
# What is not relayed: sampling, roots and logging. Of the last two scenarios, one asks for all
# three kinds of input at once, and the other for sampling alone.
LEFT_OUT = [
    "logging-set-level",
    "tools-call-with-logging",
    "tools-call-sampling",
    "input-required-result-basic-sampling",
    "input-required-result-basic-list-roots",
    "input-required-result-multiple-input-requests",
    "input-required-result-capability-check",
]
# An error, or any text, would satisfy these, so the backend's own words must be in their report.
MUST_REACH_THE_BACKEND = [
    "tools-call-simple-text",
    "tools-call-error",
    "tools-call-elicitation",
    "completion-complete",
    "prompts-get-with-args",
    "resources-templates-read",
]

RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://a", "mimeType": "text/plain", "text": "a"},
}
CONTENT = {
    "test_simple_text": [TEXT],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [TEXT, IMAGE, RESOURCE],
    "test_tool_with_progress": [TEXT],
    "test_error_handling": [TEXT],
    "test_reconnection": [TEXT],
    "test_missing_capability": [TEXT],
    "test_trigger_prompt_change": [TEXT],
    "test_logging_tool": [TEXT],
    "test_trigger_tool_change": [TEXT],
}
SCHEMAS = {
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "place", "type": "string"}},
        "properties": {"to": {"$ref": "#place"}, "cc": {"$ref": "#/$defs/address"}},
        "allOf": [{"anyOf": [{"required": ["to"]}, {"required": ["cc"]}]}],
        "if": {"required": ["cc"]},
        "then": {"required": ["to"]},
        "else": {"maxProperties": 1},
        "additionalProperties": False,
    },
    "routed": {
        "type": "object",
        "properties": {"zone": {"type": "string", "x-mcp-header": "Zone"}},
    },
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, request):
    needs("conformance")
    changes = itertools.count()

    def on_call(message):
        name = message["params"]["name"]
        if name == "test_error_handling":
            return {"content": [TEXT], "isError": True}
        if name == "test_missing_capability":
            return error(message, -32021, {"requiredCapabilities": {"sampling": {}}}, 400)
        if name.startswith("test_trigger_"):
            added = "test_simple_text" if "tool" in name else "mcp:prompts"
            extra = upstream.entry(f"z{next(changes)}", include=[added])
            gateway.reload({"plugins": [*entries, extra]})
        steps = [{"progress": n, "total": 100} for n in (0, 50, 100)]
        return with_progress(message, steps, CONTENT.get(name, [TEXT]))

    names = [name for name in (*CONTENT, *FORMS) if name not in PROMPTS]
    tools = [*map(tool, names), *(tool(n, inputSchema=s) for n, s in SCHEMAS.items())]
    upstream = ConformanceServer(on_call, tools)
    request.addfinalizer(upstream.stop)
    # The suite wants exact names, which a plugin that is named after its one tool gives.
    entries = [upstream.entry(t["name"], include=[t["name"]]) for t in tools]
    entries += [upstream.entry(name, include=["mcp:prompts"]) for name in PROMPTS]
    entries.append(upstream.entry("files", include=["mcp:resources"]))
    gateway = Gateway(tmp_path_factory.mktemp("conformance"), {"plugins": entries})
    request.addfinalizer(gateway.stop)
    for entry in entries:
        gateway.wait_for(entry["name"])
    return gateway


@pytest.mark.parametrize(
    ("version", "scenario"), [(v, name) for v, names in SCENARIOS.items() for name in names]
)
def test_scenario(gateway, version, scenario, tmp_path):
    options = ["--scenario", scenario, "--spec-version", version, "--output-dir", tmp_path]
    command = [needs("conformance"), "server", "--url", f"{gateway.url}/mcp", *options]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    # Its exit status says nothing of warnings, nor of a scenario that it skipped.
    [report] = tmp_path.rglob("checks.json")
    checks = json.loads(report.read_text())
    faulted = {check["id"] for check in checks if check["status"] in ("FAILURE", "WARNING")}
    assert not faulted, output.stdout
    if scenario == "server-sse-polling":  # it judges only streams, and a quick call gets JSON
        assert checks[-1]["id"] == "server-sse-content-type"
    else:
        assert any(check["status"] == "SUCCESS" for check in checks)
    if scenario in MUST_REACH_THE_BACKEND:
        assert TEXT["text"] in json.dumps(checks)


@pytest.mark.parametrize(("version", "scenario"), AS_A_CLIENT)
def test_scenario_as_a_client(version, scenario, tmp_path):
    client = shlex.join([sys.executable, str(PEERS / "conformance_client.py")])
    options = ["--scenario", scenario, "--spec-version", version, "--output-dir", tmp_path]
    command = [needs("conformance"), "client", "--command", client, *options]
    paths = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    env = os.environ | {"PYTHONPATH": paths}
    output = subprocess.run(
        command, capture_output=True, text=True, timeout=120, cwd=tmp_path, env=env
    )
    [report] = tmp_path.rglob("checks.json")
    statuses = {check["status"] for check in json.loads(report.read_text())}
    assert "SUCCESS" in statuses and "FAILURE" not in statuses, output.stdout + output.stderr


def test_no_other_scenario_is_left_out():
    command = [needs("conformance"), "list", "--server"]
    listed = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    known = re.findall(r"- (\S+) \[(.*)\]", listed)
    for version, run in SCENARIOS.items():
        assert {name for name, versions in known if version in versions} - {*LEFT_OUT} == {*run}


def test_the_docs_name_what_is_left_out_and_what_is_run_as_a_client():
    page = (ROOT / "docs" / "mcp.md").read_text()
    names = [*LEFT_OUT, *(name for _, name in AS_A_CLIENT)]
    assert [name for name in names if f"`{name}`" not in page] == []
