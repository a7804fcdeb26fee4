import json
import subprocess
import sys

from tests.support.processes import ROOT, environment
from tests.support.upstreams import Scripted

EXAMPLE = ROOT / "examples" / "chat"


def calling(arguments):
    function = {"name": "weather-forecast", "arguments": arguments}
    call = {"id": arguments, "type": "function", "function": function}
    return {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [call]}


def test_a_scripted_model_corrects_its_call_and_answers(start_gateway, request):
    turns = [calling('{"cty": "Shanghai"}'), calling('{"city": "Shanghai"}'), {"content": "9 °C"}]
    model = Scripted(lambda _: {"choices": [{"message": turns[len(model.seen) - 1]}]})
    request.addfinalizer(model.stop)
    config = (EXAMPLE / "harness.yaml").read_text().replace("..", str(EXAMPLE.parent))
    gateway = start_gateway(config + "server: {port: 0}\n")
    gateway.wait_for("weather-forecast")
    env = {"CHAT_BASE_URL": model.url, "CHAT_API_KEY": "dummy", "CORDIS_URL": gateway.url}
    command = [sys.executable, EXAMPLE / "chat.py", "The weather?"]
    printed = subprocess.check_output(command, env=environment(env | {"no_proxy": "*"}), text=True)

    assert printed == "9 °C\n"
    last = model.seen[-1].json
    assert [tool["function"]["name"] for tool in last["tools"]] == ["weather-forecast"]
    _, first, refusal, second, result = last["messages"]
    assert [first, second] == turns[:2]
    assert "rename 'cty' to 'city'" in refusal["content"]
    assert json.loads(result["content"])["temperature"] == 9
