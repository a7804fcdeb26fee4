# ruff: noqa: F811
"""The real DeepSeek Harness, set up as its page in the docs says, with a scripted model."""

import json
import re
import subprocess

import pytest

from cordis_protocol import sse
from tests.support.audit_log import audit_records
from tests.support.fake_plugin import Raw
from tests.support.processes import CORDIS, ROOT, environment, needs_venv
from tests.support.upstreams import EVENT_STREAM, Scripted
from tests.support.workshop import APP_KEY, workshop  # noqa: F401

RUN = """
import os, sys
from deepseek_harness import DeepSeekHarness

with DeepSeekHarness(
    dsh_home=os.path.abspath("home"), cwd="work", profile="sdk-minimal",
    patches=("quiet.json", "cordis.yml"), base_url=sys.argv[1], api_key="dummy",
    env={"DSH_TELEMETRY_DISABLED": "1"}, request_timeout_seconds=120,
) as harness:
    print(harness.run("Go.").final_response)
"""
# No shell for the model, and nothing added to its requests.
DISABLED = ("persistent-bash", "session-log-deepseek", "plugin-package-inventory-deepseek")
CALLS = [
    ("toolbox__add", {"a": 40, "b": 2}),
    ("add-twice", {"a": 1, "b": 2}),
    ("toolbox__add", {"a": 1}),
    ("odd__down-fits", {}),
    ("toolbox__inspect", {}),
]


def streamed(blocks, stop_reason):
    """In the format of Anthropic's Messages API. A block is its start and its one delta."""
    usage = {"input_tokens": 1, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"id": "m", "model": "m", "usage": usage}}]
    for index, (start, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
        {"type": "message_stop"},
    ]
    body = b"".join(sse.encode(json.dumps(event).encode(), event["type"]) for event in events)
    return Raw(200, body, EVENT_STREAM)


def reply(seen):
    if b"tool_result" in seen.body:
        return streamed(
            [({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."})], "end_turn"
        )
    uses = [
        (
            {"type": "tool_use", "id": f"t{number}", "name": f"mcp__cordis__{name}", "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(arguments)},
        )
        for number, (name, arguments) in enumerate(CALLS)
    ]
    return streamed(uses, "tool_use")


def documented_patch(transport, gateway):
    page = (ROOT / "docs" / "deepseek-harness.md").read_text()
    [patch] = [
        p for p in re.findall(r"```yaml\n(.*?)```", page, re.S) if f"transport: {transport}" in p
    ]
    patch = patch.replace("http://127.0.0.1:8080", gateway.url)
    return patch.replace("command: cordis", f"command: {CORDIS[0]}").replace(
        "args: [", f"args: [{', '.join(CORDIS[1:])}, "
    )


@pytest.mark.parametrize("transport", ["streamable-http", "stdio"])
def test_it_lists_and_calls_a_tool_and_a_pipeline(workshop, transport, tmp_path, request):
    python = needs_venv("deepseek-harness")
    model = Scripted(reply)
    request.addfinalizer(model.stop)
    (tmp_path / "work").mkdir()
    (tmp_path / "quiet.json").write_text(
        json.dumps([{"id": i, "disabled": True} for i in DISABLED])
    )
    (tmp_path / "cordis.yml").write_text(documented_patch(transport, workshop))
    nodes_before = len(audit_records(workshop.data_dir, action_type="node"))
    run = subprocess.run(
        [python, "-c", RUN, model.url],
        cwd=tmp_path,
        env=environment({"CORDIS_API_KEY": APP_KEY, "NO_PROXY": "127.0.0.1"}),
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert run.stdout == "Done.\n", run.stderr

    first, second = (seen.json for seen in model.seen)
    ours = workshop.http.get("/v1/tools?format=anthropic").json()["tools"]
    offered = {tool["name"] for tool in first["tools"] if tool["name"].startswith("mcp__cordis__")}
    assert offered == {f"mcp__cordis__{tool['name']}" for tool in ours}
    results = {
        block["tool_use_id"]: (block.get("is_error", False), block["content"][0]["text"])
        for message in second["messages"]
        for block in message["content"]
        if isinstance(block, dict) and block["type"] == "tool_result"
    }
    assert results["t0"] == (False, '{"sum":42}')
    assert results["t1"] == (False, '{"sum":5}')
    assert results["t2"][0] and "add 'b'" in results["t2"][1]
    assert "is a fallback" in results["t3"][1]
    assert json.loads(results["t4"][1])["claims"]["tenant"] == "acme"
    assert len(audit_records(workshop.data_dir, action_type="node")) == nodes_before + 2
