"""The manual's recipes, with the real libraries and a scripted model."""

import json
import re
import subprocess

import pytest

from tests.support import vendor_rules
from tests.support.gateway import Gateway
from tests.support.processes import ROOT, environment, needs_venv
from tests.support.upstreams import Scripted

PAGE = (ROOT / "docs/agent-frameworks.md").read_text()
RECIPES = dict(re.findall(r"^## ([^\n]*).*?```python\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))
KEY = "k" * 32
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}
TURNS = [{"city": ["Shanghai"]}, {"city": "Shanghai"}, "9 °C"]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, request):
    example = ROOT / "examples/chat"
    config = (example / "harness.yaml").read_text().replace("..", str(example.parent))
    config += f"server: {{port: 0}}\nauth: {{keys: [{{name: agent, key: {KEY}}}]}}\n"
    started = Gateway(tmp_path_factory.mktemp("agents"), config, key=KEY)
    request.addfinalizer(started.stop)
    started.wait_for("weather-forecast")
    return started


def model_reply(path, number):
    """The model's turn, from OpenAI's Responses API or from its Chat Completions."""
    turn, call_id = TURNS[number], f"call_{number}"
    function = {"name": "weather-forecast", "arguments": json.dumps(turn)}
    reply = {"id": f"reply_{number}", "model": "gpt-5"}
    if path.endswith("/responses"):
        item = {"type": "function_call", "call_id": call_id, **function}
        if isinstance(turn, str):
            text = {"type": "output_text", "text": turn, "annotations": []}
            item = {"type": "message", "role": "assistant", "content": [text]}
        item |= {"id": f"item_{number}", "status": "completed"}
        return reply | {
            "object": "response",
            "created_at": 1,
            "status": "completed",
            "output": [item],
        }
    message = {"tool_calls": [{"id": call_id, "type": "function", "function": function}]}
    message = {"role": "assistant"} | ({"content": turn} if isinstance(turn, str) else message)
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return reply | {"object": "chat.completion", "created": 1, "choices": [choice]}


@pytest.mark.parametrize("framework", ["OpenAI Agents", "LangChain", "Pydantic AI"])
def test_the_model_corrects_its_call_and_answers(framework, gateway, request, tmp_path):
    python = needs_venv("model-libraries")
    model = Scripted(lambda seen: model_reply(seen.target, len(model.seen) - 1))
    request.addfinalizer(model.stop)
    env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_BASE": model.url, "OPENAI_API_KEY": "dummy"}
    env |= {"CORDIS_API_KEY": KEY, "no_proxy": "*", **NO_TELEMETRY}
    recipe = RECIPES[framework].replace("http://127.0.0.1:8080", gateway.url)
    done = subprocess.run(
        [python, "-c", recipe],
        env=environment(env),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=150,
    )

    assert done.stdout == "9 °C\n", done.stderr
    first, refused, answered = model.seen
    format = "responses" if first.target.endswith("/responses") else "openai"
    [(name, schema, _)] = vendor_rules.functions(format, first.json["tools"])
    assert name == "weather-forecast" and "city" in schema["properties"]
    assert b"Suggestion: use the type" in refused.body
    assert re.search(rb"temperature\W+9", answered.body)
