"""Pipelines through a real gateway and real plugins."""

import base64
import json
import re
import shlex
import socket
from pathlib import Path

import jwt
import pytest

from cordis_protocol import sse
from cordis_runtime.ports import free_port
from tests.pipelines.bench import edges, node, object_of
from tests.support.audit_log import audit_records
from tests.support.gateway import TOOLBOX, Gateway, kind

ADMIN, NARROW = "admin-key-0123456789abcdef0123456789", "narrow-key-0123456789abcdef012345678"
PIPELINES = {
    "sums": {
        "description": "Adds twice.",
        "nodes": [
            node("first", "add", {"a": "$.a", "b": "$.b"}),
            node("second", "toolbox/add", {"a": "$.first.output.sum", "b": 100}),
        ],
    },
    "relay": {"nodes": [node("a", mapping="$.input"), node("b", mapping={"v": "$.a.output.v"})]},
    "guarded": {"nodes": [node("a", condition='$.role == "safe"')]},
    "failing": {
        "nodes": [node("ok"), node("bad", "fail", {"code": -32001, "message": "quota used"})],
        "edges": edges(("ok", "bad")),
    },
    "naps": {
        "nodes": [
            node("quick"),
            node("nap", "sleep", {"ms": "$.ms", "tag": "$.tag"}),
            node("after", "sleep", {"ms": 0, "tag": "$.tag + '.after'"}),
        ],
        "edges": edges(("quick", "nap"), ("nap", "after")),
    },
    "claims": {
        "nodes": [node("a", "inspect", required_context_fields=["team"])],
        "output": "$.a.output.claims",
    },
    "signed": {
        "nodes": [node("a", "inspect", condition="has($.context.user_id_hash)")],
        "output": {
            "token": "$.a.output.claims",
            "read": [
                f"$.context.{name}"
                for name in ("trace_id", "caller", "user_id_hash", "user_intent_hash")
            ],
            "whole": "$.context",
        },
    },
    "idle": {
        "nodes": [
            node("skips", condition="false"),
            node("none", for_each=[]),
            node("bad", "fail", {"code": -32001, "message": "no"}),
            node("stopped"),
            node("covers", fallback_strategy="skip"),
        ],
        "edges": edges(("bad", "stopped"), ("stopped", "covers")),
    },
    "strict": {"input_schema": object_of("n", n="integer"), "nodes": [node("a")]},
}
STREAM = {"accept": "text/event-stream"}


def write(directory, **pipelines):
    (directory / "pipelines").mkdir(parents=True, exist_ok=True)
    for name, pipeline in pipelines.items():
        text = pipeline if isinstance(pipeline, str) else json.dumps(pipeline, indent=1)
        (directory / "pipelines" / f"{name}.yaml").write_text(text)
    return ["pipelines/*.yaml"]


def run(gateway, name, given=None, *, headers=None, **fields):
    body = {"input": given, **fields}
    return gateway.http.post(f"/api/v1/pipelines/{name}/run", json=body, headers=headers)


def listed(gateway, **options):
    return {entry["id"]: entry for entry in gateway.http.get("/api/v1/pipelines", **options).json()}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pipelines")
    keys = [
        {"name": "admin", "key": ADMIN, "allow": ["*"], "admin": True},
        {"name": "narrow", "key": NARROW, "allow": ["sums"]},
    ]
    config = {
        "plugins": [{**TOOLBOX, "circuit_breaker": {"failure_threshold": 1000}}],
        "pipelines": write(directory, **PIPELINES),
        "auth": {"keys": keys},
    }
    gateway = Gateway(directory, config, key=ADMIN, env={"CORDIS_API_KEY": ADMIN})
    yield gateway
    gateway.stop()


def test_a_run_gives_its_result_and_a_report(gateway):
    answer = run(gateway, "sums", {"a": 1, "b": 2}).json()
    assert (answer["result"], answer["meta"]["status"]) == ({"sum": 103}, "success")
    assert answer["nodes"]["first"].pop("duration_ms") > 0
    assert answer["nodes"]["first"] == {"status": "success", "output": {"sum": 3}}


def test_a_pipeline_is_called_as_a_method_is(gateway):
    assert gateway.result("sums", {"a": 1, "b": 2}) == {"sum": 103}


@pytest.mark.parametrize(
    "text",
    [
        *map(str, (2**53 + 3, 2**63 - 1, 2**64 + 1)),
        *("7", "false", "null", "[1]", '"007"', '"杭州 🌧"'),
    ],
)
def test_values_keep_their_type_and_digits(gateway, text):
    response = gateway.http.post(
        "/api/v1/pipelines/relay/run", content=f'{{"input":{{"v":{text}}}}}'
    )
    assert response.text.startswith(f'{{"result":{{"v":{text}}}')


@pytest.mark.parametrize("headers", [{}, STREAM])
def test_a_large_answer_arrives_whole(gateway, headers):
    given = {"v": "x" * 3_000_000}
    body = run(gateway, "relay", given, headers=headers).content
    answer = json.loads(sse.Parser(1 << 30).feed(body)[-1].data if headers else body)
    assert [answer["result"], *(n["output"] for n in answer["nodes"].values())] == [given] * 3


def test_text_after_a_nul_cannot_slip_past_a_condition(gateway):
    assert run(gateway, "guarded", {"role": "safe"}).json()["nodes"]["a"]["status"] == "success"
    answer = run(gateway, "guarded", {"role": "safe\0evil"}).json()
    assert answer["nodes"]["a"]["status"] == "error"
    assert "NUL" in answer["error"]["message"]


def test_a_failed_run_has_the_status_and_code_of_its_error(gateway):
    response = run(gateway, "failing")
    answer = response.json()
    assert (response.status_code, answer["error"]["code"]) == (502, -32001)
    assert "result" not in answer
    assert [entry["status"] for entry in answer["nodes"].values()] == ["success", "error"]


def test_a_node_has_its_own_token(gateway):
    context = {"team": "a", "private": "b"}
    answer = run(gateway, "claims", context=context).json()
    claims = answer["result"]
    assert claims["intent_trace"] == ["http", "claims", "inspect"]
    assert (claims["trace_id"], claims["team"]) == (answer["meta"]["trace_id"], "a")
    assert "private" not in claims
    assert kind(run(gateway, "claims")) == "missing_context"


def test_each_node_has_its_own_audit_record(gateway):
    trace_id = run(gateway, "sums", {"a": 1, "b": 2}).json()["meta"]["trace_id"]
    files = sorted((gateway.data_dir / "audit").glob("*.jsonl"))
    records = [json.loads(line) for file in files for line in file.open() if trace_id in line]
    assert [(r["action_type"], r["node_id"]) for r in records] == [
        ("node", "first"),
        ("node", "second"),
        ("pipeline", None),
    ]


def test_a_form_is_typed_by_the_contracts_and_files_become_base64(gateway):
    parts = {"a": (None, "1"), "b": (None, "2")}
    assert (
        gateway.http.post("/api/v1/pipelines/sums/run", files=parts).json()["result"]["sum"] == 103
    )
    answer = gateway.http.post("/api/v1/pipelines/relay/run", files={"v": ("a.wav", b"\0\xff")})
    assert base64.b64decode(answer.json()["result"]["v"]) == b"\0\xff"


def test_a_key_for_a_pipeline_reaches_that_and_nothing_else(gateway):
    narrow = {"authorization": f"Bearer {NARROW}"}
    assert run(gateway, "sums", {"a": 1, "b": 2}, headers=narrow).status_code == 200
    assert kind(run(gateway, "relay", headers=narrow)) == "forbidden"
    assert kind(run(gateway, "absent", headers=narrow)) == "forbidden"
    assert gateway.call("add", plugin="toolbox", headers=narrow).status_code == 403
    assert list(listed(gateway, headers=narrow)) == ["sums"]


def test_only_pipelines_are_found_by_the_route(gateway):
    assert "did you mean 'sums'" in run(gateway, "sumz").json()["error"]["data"]["suggestion"]
    assert kind(run(gateway, "toolbox")) == "not_found"


def test_the_list_has_each_graph_and_a_derived_input_schema(gateway):
    entry = listed(gateway)["sums"]
    assert (entry["status"], entry["idempotent"]) == ("READY", True)
    assert entry["input_schema"] == object_of("a", "b", a="integer", b="integer")
    assert [n["target"] for n in entry["nodes"]] == ["toolbox/add", "toolbox/add"]
    assert entry["edges"] == edges(("first", "second"))


def test_a_stream_tells_of_each_node_and_ends_with_the_answer(gateway):
    events = sse.Parser(1 << 20).feed(run(gateway, "failing", headers=STREAM).content)
    assert [event.name for event in events] == ["node"] * 4 + ["error"]
    assert json.loads(events[-1].data)["nodes"]["bad"]["status"] == "error"
    assert run(gateway, "strict", headers=STREAM).status_code == 400


@pytest.mark.parametrize("accept", ["text/event-stream", "application/json"])
def test_a_caller_who_leaves_cancels_the_run(gateway, accept):
    def count(what):
        return gateway.result("inspect")["counts"].get(f"{accept}.{what}", 0)

    body = json.dumps({"input": {"ms": 20_000, "tag": accept}})
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as connection:
        connection.sendall(
            f"POST /api/v1/pipelines/naps/run HTTP/1.1\r\nhost: localhost\r\naccept: {accept}\r\n"
            f"authorization: Bearer {ADMIN}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
        )
        gateway.wait_until(lambda: count("started"))
        received = b""
        while "stream" in accept and b"nap: running" not in received:  # while it still runs
            received += connection.recv(4096)
    gateway.wait_until(lambda: count("cancelled"))
    assert count("after.started") == 0


def test_a_caller_may_shorten_a_run(gateway):
    response = run(gateway, "naps", {"ms": 20_000, "tag": "short"}, timeout_ms=200)
    assert (response.status_code, kind(response)) == (504, "timeout")


def test_cordis_run_shows_nodes_on_stderr_and_the_result_on_stdout(gateway, tmp_path):
    done = gateway.cli("run", "sums", "a=1", "b=2")
    assert (done.returncode, json.loads(done.stdout)) == (0, {"sum": 103})
    assert [line.split()[:3] for line in done.stderr.splitlines()] == [
        ["[0/2]", "running", "first"],
        ["[1/2]", "success", "first"],
        ["[1/2]", "running", "second"],
        ["[2/2]", "success", "second"],
    ]
    (tmp_path / "a.wav").write_bytes(b"\0\xff")
    for command in ("run", "call"):
        sent = gateway.cli(command, "relay", f"v=@{tmp_path / 'a.wav'}", "--json")
        assert json.loads(sent.stdout)["result"] == {"v": "AP8="}
    failed = gateway.cli("run", "failing")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "Node 'bad': quota used" in failed.stderr


def test_cordis_graph_draws_the_same_from_the_files_and_from_a_gateway(gateway):
    offline = {"CORDIS_URL": ""}
    drawn = {
        gateway.cli("graph", "sums").stdout,
        gateway.cli("graph", "sums", env=offline).stdout,
        gateway.cli("graph", "pipelines/sums.yaml", env=offline).stdout,
    }
    assert drawn == {
        'flowchart TD\n    n0["first<br>add"]\n    n1["second<br>toolbox/add"]\n    n0 --> n1\n'
    }
    assert "if: $.role == #34;safe#34;" in gateway.cli("graph", "guarded").stdout
    missing = gateway.cli("graph", "sumz", env=offline)
    assert (missing.returncode, "did you mean 'sums'" in missing.stderr) == (1, True)


def test_a_reload_is_all_or_nothing(start_gateway, fake_plugin, tmp_path):
    plugin = fake_plugin(output_schema=object_of(v={}))

    def version(number, field="v"):
        return {"nodes": [node("a", "fake", {"v": number})], "output": f"$.a.output.{field}"}

    gateway = start_gateway(plugin.entry(), pipelines=write(tmp_path, one=version(1)))
    write(tmp_path, one=version(2), two=version(2, "typo"))
    assert "two.yaml" in gateway.reload().json()["error"]["message"]
    assert (run(gateway, "one").json()["result"], list(listed(gateway))) == (1, ["one"])
    write(tmp_path, two=version(3))
    assert gateway.reload().status_code == 200
    assert [run(gateway, name).json()["result"] for name in ("one", "two")] == [2, 3]
    (tmp_path / "pipelines/one.yaml").unlink()
    assert gateway.reload().status_code == 200
    assert kind(run(gateway, "one")) == "not_found"


def test_a_contract_that_arrives_late_is_checked(start_gateway, fake_plugin, tmp_path):
    port, first = free_port(), fake_plugin(name="first")
    pipeline = {
        "nodes": [node("a", "first"), node("b", "work", {"v": 1}, fallback_strategy="empty")],
        "output": {"v": "$.b.output.v"},
    }
    gateway = start_gateway(
        first.entry("up"),
        {"name": "late", "endpoint": f"http://127.0.0.1:{port}"},
        pipelines=write(tmp_path, flow=pipeline | {"output": "$.b.status"}, reads=pipeline),
    )
    assert listed(gateway)["flow"]["status"] == "UNCHECKED"
    assert run(gateway, "flow").json()["result"] == "fallback"
    fake_plugin(port=port, output_schema=object_of(w={}))
    gateway.wait_for("late")
    assert run(gateway, "flow").json()["result"] == "success"
    assert listed(gateway)["reads"]["status"] == "REJECTED"
    hits, refused = len(first.hits), run(gateway, "reads")
    assert (refused.status_code, len(first.hits)) == (503, hits)
    assert "does not declare 'v'" in refused.json()["error"]["message"]
    gateway.wait_until(lambda: "the pipeline reads will not run" in gateway.output)


def test_a_run_waits_for_a_plugin_that_is_starting(start_gateway, tmp_path):
    gateway = start_gateway(TOOLBOX, pipelines=write(tmp_path, sums=PIPELINES["sums"]), ready=False)
    assert gateway.result("sums", {"a": 1, "b": 2}) == {"sum": 103}


MEETING = """\
pipeline_id: meeting_summary_v1
nodes:
  - id: asr
    capability: asr_zh_v3
    input_mapping: {audio_blob: $.raw_audio}
    timeout_ms: 180000
  - id: diarize
    capability: speaker_diarization_v1
    input_mapping:
      segments: $.asr.output.segments
      meeting_participants: $.context.meeting_participants
    condition: $.asr.output.segments.length > 0
  - id: extract_decisions
    capability: decision_point_extractor_v2
    input_mapping: {transcript: $.diarize.output.enhanced_segments}
    required_context_fields: [required_output_format]
  - id: classify_todos
    capability: todo_classifier_v1
    input_mapping: {decision_points: $.extract_decisions.output.decision_points}
    fallback_strategy: return_empty_list
edges:
  - {from: asr, to: diarize}
  - {from: diarize, to: extract_decisions}
  - {from: extract_decisions, to: classify_todos}
"""


def test_a_meeting_with_speech_with_silence_and_with_a_renamed_field(
    start_gateway, fake_plugin, tmp_path
):
    def plugin(name, takes, gives, answer=None):
        schemas = {
            "input_schema": object_of(takes, **{takes: {}}),
            "output_schema": object_of(**{gives: "array"}),
        }
        answer = answer or (lambda params: {gives: params[takes]})
        return fake_plugin(answer, protocol="capability", name=name, **schemas)

    plugins = [
        plugin(
            "asr_zh_v3", "audio_blob", "segments", lambda p: {"segments": p["audio_blob"].split()}
        ),
        plugin("speaker_diarization_v1", "segments", "enhanced_segments"),
        plugin("decision_point_extractor_v2", "transcript", "decision_points"),
        plugin("todo_classifier_v1", "decision_points", "todos"),
    ]
    plugins[2].explain = lambda code: {"user_message": f"没有可用的转写 ({code})"}
    gateway = start_gateway(
        *(p.entry(p.contract["name"]) for p in plugins), pipelines=write(tmp_path, meeting=MEETING)
    )
    context = {"required_output_format": "decision_points_json", "meeting_participants": ["li"]}

    spoken = run(gateway, "meeting_summary_v1", {"raw_audio": "a b"}, context=context).json()
    assert spoken["result"] == {"todos": ["a", "b"]}
    claims = jwt.decode(plugins[2].hits[0].token, options={"verify_signature": False})
    assert claims["required_output_format"] == "decision_points_json"

    response = run(gateway, "meeting_summary_v1", {"raw_audio": ""}, context=context)
    silent = response.json()
    assert (response.status_code, silent["result"], silent["meta"]["status"]) == (
        200,
        [],
        "fallback",
    )
    assert [n["status"] for n in silent["nodes"].values()] == [
        "success",
        "skipped",
        "error",
        "fallback",
    ]
    told = silent["nodes"]["extract_decisions"]["error"]["data"]["user_message"]
    assert told == silent["meta"]["fallback"]["user_message"] == "没有可用的转写 (INVALID_PARAMS)"

    assert gateway.cli("check").returncode == 0
    plugins[1].contract["output_schema"] = object_of(segments_enhanced="array")
    checked = gateway.cli("check")
    assert checked.returncode == 1
    assert "pipelines/meeting.yaml:15: " in checked.stdout
    assert (
        "does not declare 'enhanced_segments'; did you mean 'segments_enhanced'?" in checked.stdout
    )


def test_the_documented_example(start_gateway, tmp_path):
    root = Path(__file__).parents[2]
    blocks = re.findall(r"```\w+\n(.*?)```", (root / "docs/pipelines.md").read_text(), re.DOTALL)
    config, pipeline, commands, result, fault = blocks[:5]
    (tmp_path / "examples").symlink_to(root / "examples")
    write(tmp_path, trip=pipeline)
    gateway = start_gateway(config + "server: {port: 0}\n")
    done = gateway.cli(*shlex.split(re.search("cordis (run .*)", commands)[1]))
    assert json.loads(done.stdout) == json.loads(result)
    write(
        tmp_path,
        trip=pipeline.replace("now: $.home.output.condition", "now: $.home.output.conditions"),
    )
    assert gateway.cli("check").stdout == fault


def test_expressions_read_the_tokens_claims_and_never_a_callers_copy(gateway):
    forged = dict.fromkeys(["trace_id", "caller", "user_id_hash", "user_intent_hash"], "forged")
    context = forged | {"user_id": "li", "user_intent": "pay"}
    answer = run(gateway, "signed", context=context).json()
    result = answer["result"]
    assert result["read"] == [result["token"][name] for name in forged]
    assert result["read"][:2] == [answer["meta"]["trace_id"], "admin"]
    assert result["whole"] == {"user_id": "li", "user_intent": "pay"}
    assert run(gateway, "signed", context=forged).json()["nodes"]["a"]["status"] == "skipped"


def test_a_node_that_makes_no_call_has_an_audit_record_too(gateway):
    trace_id = run(gateway, "idle").json()["meta"]["trace_id"]
    records = audit_records(gateway.data_dir, trace_id=trace_id, action_type="node")
    assert sorted((r["node_id"], r["method"], r["status"]) for r in records) == [
        ("bad", "fail", "ERROR"),
        ("covers", "echo", "FALLBACK"),
        ("none", "echo", "SUCCESS"),
        ("skips", "echo", "SKIPPED"),
        ("stopped", "echo", "ERROR"),
    ]


def test_serve_logs_each_note_once_even_if_the_contract_is_late(
    start_gateway, fake_plugin, tmp_path
):
    port = free_port()
    late = {"name": "late", "endpoint": f"http://127.0.0.1:{port}", "retry_count": 2}
    flow = {"nodes": [node("a", "late", {"txet": "Dear $.name"})]}
    gateway = start_gateway(
        late | {"fallback": [{"cache": {}}]}, pipelines=write(tmp_path, flow=flow)
    )
    fake_plugin(port=port, input_schema=object_of(text="string"))
    gateway.wait_for("late")
    assert gateway.reload().status_code == gateway.reload().status_code == 200
    gateway.stop()
    for note in (
        "retry_count: work is not idempotent, so only calls that did not run are retried; if",
        "nothing is cached; if it is safe to repeat, set `idempotent: true`",
        "'$.name' is sent as it is written",
        "did you mean 'text'?",
    ):
        assert gateway.output.count(note) == 1, note
