"""The meeting's stages after transcription, which need no speech model."""

import json
import random
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cordis_runtime.yaml_file import YamlFile
from tests.support.gateway import Gateway
from tests.support.processes import ROOT, cordis

EXAMPLE = ROOT / "examples" / "meeting"
FORMAT = {"required_output_format": "decision_points_json"}
KEY = "sk-only-for-this-test"


class Model(ThreadingHTTPServer):
    """A chat-completions server that gives `answer` with `status`, and keeps its requests."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Completions)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script({"points": []})

    def script(self, answer, status=200):
        self.answer, self.status, self.requests = answer, status, []


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((self.path, self.headers["authorization"], body))
        answer = self.server.answer
        content = json.dumps(answer) if isinstance(answer, dict) else answer
        self.send_response(self.server.status)
        self.send_header("location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def model():
    with Model() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def settings(model, key=KEY):
    return {"MEETING_LLM_URL": model.url, "MEETING_LLM_MODEL": "scripted", "MEETING_LLM_KEY": key}


def text_plugins(env):
    """The example's own entries, less the transcriber."""
    entries = YamlFile(EXAMPLE / "harness.yaml", env).read(dict)["plugins"]
    never_opens = {"circuit_breaker": {"failure_threshold": 1000}}
    return [e | {"path": str(EXAMPLE / e["path"])} | never_opens for e in entries[1:]]


@pytest.fixture(scope="module")
def gateway(model, tmp_path_factory):
    config = {"plugins": text_plugins(settings(model))}
    gateway = Gateway(tmp_path_factory.mktemp("meeting"), config)
    yield gateway
    gateway.stop()


def said(*texts):
    return [
        {"start": 5 * n, "end": 5 * n + 4, "speaker": f"Speaker {n % 2 + 1}", "text": text}
        for n, text in enumerate(texts)
    ]


def extract(gateway, transcript, method="decision_point_extractor_v2"):
    response = gateway.call(method, {"transcript": transcript}, context=FORMAT)
    assert response.status_code == 200, response.text
    return response.json()["result"]["decision_points"], response.json()["meta"]["status"]


@pytest.mark.parametrize("wrapping", ["{}", "```json\n{}\n```"])
def test_the_model_finds_the_points_and_the_transcript_places_them(gateway, model, wrapping):
    point = {"kind": "action", "text": "Book the hall", "owner": "梅"}
    model.script(wrapping.format(json.dumps({"points": [{"line": 1, **point}]})))
    points, status = extract(gateway, said("Where?", "梅 can get us the hall."))
    assert (points, status) == ([{**point, "speaker": "Speaker 2", "start": 5}], "success")
    [(path, authorization, body)] = model.requests
    assert (path, authorization) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert body["model"] == "scripted"
    assert "梅 can get us the hall." in body["messages"][-1]["content"]


def test_a_long_transcript_goes_in_parts_and_whole(gateway, model):
    model.script({"points": []})
    extract(gateway, said(*["Some words were spoken."] * 600))
    parts = [json.loads(body["messages"][-1]["content"]) for _, _, body in model.requests]
    assert len(parts) > 1
    assert [line["line"] for part in parts for line in part] == list(range(600))


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ({"points": []}, 500),
        ({"points": []}, 401),
        ({"points": []}, 307),
        ("I would rather not.", 200),
        (None, 200),
        ({"points": [{"line": 0, "kind": "rumour", "text": "x"}]}, 200),
        ({"points": [{"line": -1, "kind": "decision", "text": "x"}]}, 200),
    ],
)
def test_the_rules_stand_in_for_a_model_that_fails(gateway, model, answer, status):
    model.script(answer, status)
    points, status = extract(gateway, said("We agreed to move."))
    assert ([point["text"] for point in points], status) == (["We agreed to move."], "fallback")
    assert {path for path, _, _ in model.requests} == {"/v1/chat/completions"}
    assert KEY not in gateway.output


def test_with_a_model_the_plugin_passes_the_tester_with_no_warning(model):
    model.script({"points": [{"line": 0, "kind": "decision", "text": "Move"}]})
    plugin = EXAMPLE / "decisions-model"
    passed = [f"--env={name}" for name in settings(model)]
    done = cordis("test", plugin, *passed, env=settings(model))
    assert (done.returncode, "WARN" in done.stdout) == (0, False), done.stdout
    assert model.requests


def test_with_no_key_nothing_is_sent_and_the_rules_answer(start_gateway, model):
    model.script({"points": []})
    gateway = start_gateway(*text_plugins(settings(model, key=""))[1:3])
    points, status = extract(gateway, said("We agreed to move."))
    assert (len(points), status, model.requests) == (1, "fallback", [])


@pytest.mark.parametrize(
    ("sentence", "kind"),
    [
        ("We decided to ship on Monday.", "decision"),
        ("We decided not to renew.", "decision"),
        ("OK, let’s go with the blue one.", "decision"),
        ("我们决定下周一发布。", "decision"),
        ("我們決定不再續約", "decision"),
        ("I'll call Dr. Chen tomorrow.", "action"),
        ("Omar will update the slides.", "action"),
        ("小王负责修复登录问题。", "action"),
        ("We haven't decided yet.", None),
        ("Nothing was agreed.", None),
        ("Have we decided?", None),
        ("If they approved it, we will start.", None),
        ("It will rain.", None),
        ("I will not attend.", None),
        ("我们还没有决定。", None),
        ("请问你是谁", None),
        ("他提交了申请。", None),
    ],
)
def test_the_rules(gateway, sentence, kind):
    points, _ = extract(gateway, said(sentence), "decision_rules_v1")
    assert [(p["kind"], p["text"]) for p in points] == ([(kind, sentence)] if kind else [])


def test_the_rules_read_a_sentence_across_a_pause(gateway):
    transcript = [s | {"speaker": "Mei"} for s in said("Hello. We decided to", "hire two. Bye.")]
    points, _ = extract(gateway, transcript, "decision_rules_v1")
    assert [point["text"] for point in points] == ["We decided to hire two."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I will fix the server by Friday.", ("engineering", "normal", "Mei", "by Friday")),
        ("Omar will pay the invoice today.", ("finance", "high", "Omar", "today")),
        ("We need to tidy up; it is not urgent.", ("other", "normal", None, None)),
        ("我来写文档，下周三之前完成。", ("documentation", "normal", "Mei", "下周三之前")),
        ("請小王負責儘快聯繫客戶", ("communication", "high", "小王", None)),
    ],
)
def test_actions_are_classified(gateway, text, expected):
    points = [
        {"kind": kind, "text": text, "speaker": "Mei", "start": 3}
        for kind in ("decision", "action")
    ]
    [todo] = gateway.result("todo_classifier_v1", {"decision_points": points})
    assert (todo["category"], todo["priority"], todo["owner"], todo["due"]) == expected


def voiced(people, texts=None):
    """Segments whose voices scatter about one point for each person; None has no voice."""
    noise = random.Random(0)

    def voice(person):
        return {"seconds": 3, "vector": [(n == person) + noise.gauss(0, 0.04) for n in range(20)]}

    return [
        {"start": n, "end": n + 1, "text": text, "voice": None if p is None else voice(p)}
        for n, (p, text) in enumerate(zip(people, texts or ["Yes."] * len(people), strict=True))
    ]


def speakers(gateway, segments, **hints):
    result = gateway.result("speaker_diarization_v1", {"segments": segments, **hints})
    return [segment["speaker"] for segment in result["enhanced_segments"]]


@pytest.mark.parametrize(("count", "turns"), [(1, 1), (1, 30), (2, 5), (5, 30), (3, 1500)])
def test_the_number_of_speakers_is_found(gateway, count, turns):
    people = [n % count for n in range(turns)]
    assert speakers(gateway, voiced(people)) == [f"Speaker {p + 1}" for p in people]


def test_a_limit_on_speakers_keeps_those_who_spoke_most(gateway):
    found = speakers(gateway, voiced([0, 1, 2, 1, 2]), max_speakers=2)
    assert len(set(found)) == len(set(found[1:])) == 2


def test_a_segment_with_no_voice_goes_to_whoever_spoke_last(gateway):
    found = speakers(gateway, voiced([None, 0, 1, None, 0]))
    assert found == [f"Speaker {n}" for n in (1, 1, 2, 2, 1)]


def test_only_a_listed_name_that_one_voice_gives_is_used(gateway):
    texts = ["Hi, I'm Ann.", "我是小王。", "I am Omar's boss.", "I am Li.", "I am Li.", "I am Bo."]
    names = ["Ann", "小王", "Omar", "Li"]
    found = speakers(gateway, voiced(range(6), texts), meeting_participants=names)
    assert found == ["Ann", "小王", *(f"Speaker {n}" for n in (3, 4, 5, 6))]


def test_text_is_never_markup_in_the_minutes():
    plain = runpy.run_path(EXAMPLE / "markdown_minutes.py")["plain"]
    assert plain("a|b\n<img> [x](y)") == r"a\|b \<img\> \[x\](y)"
    assert "\x1b" not in plain("\x1b[2J")
