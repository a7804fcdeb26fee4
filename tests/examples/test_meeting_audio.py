"""The meeting from its sound: real speech, the smallest Whisper, the example's own files."""

import base64
import io
import json
import os
import re
import subprocess
import wave

import httpx
import numpy as np
import psutil
import pytest

from cordis_runtime.ports import free_port
from tests.support.processes import (
    ROOT,
    Process,
    environment,
    eventually,
    listens,
    needs,
    needs_venv,
)

pytestmark = pytest.mark.timeout(400)

EXAMPLE = ROOT / "examples" / "meeting"
ENV = {
    "PYTHONPATH": str(ROOT / "src"),
    "OMP_NUM_THREADS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MEETING_WHISPER_MODEL": "openai/whisper-tiny",
    "MEETING_LLM_KEY": "",
}
RATE = 22050  # espeak-ng's
TURNS = [
    ("en-us", "Good morning everyone, thank you for coming."),
    ("en-us+f3", "The customers are very happy with the product."),
    ("en-us", "We decided to open the office in London."),
    ("en-us+f3", "I will write the report by Friday."),
]
TRANSCODE = """
import sys, av
source, target, codec = sys.argv[1:]
with av.open(source) as given, av.open(target, "w") as made:
    track = made.add_stream(codec, 48000, layout="stereo")
    for frame in [*given.decode(audio=0), None]:
        made.mux(track.encode(frame))
"""
FIND_SPEECH = """
import json, sys, audio, speech
blocks = audio.blocks(open(sys.argv[1], "rb"), int(sys.argv[2]))
print(json.dumps([[u.start, u.seconds] for found in speech.utterances(blocks) for u in found]))
"""


def python(*arguments, cwd=None, env=None):
    command = [needs_venv("meeting"), *map(str, arguments)]
    env = environment(ENV | (env or {}))
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=380)


def output(*arguments, **options):
    done = python(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wav(samples, rate=RATE):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(np.asarray(samples, "<i2").tobytes())
    return file.getvalue()


def transcode(source, suffix, codec):
    target = source.with_name(f"copy.{suffix}")
    output("-c", TRANSCODE, source, target, codec)
    return target


@pytest.fixture(scope="module")
def speech():
    parts = []
    for voice, text in TURNS:
        command = [needs("espeak-ng"), "-v", voice, "-s", "140", "--stdout", text]
        with wave.open(io.BytesIO(subprocess.check_output(command))) as spoken:
            parts += [np.frombuffer(spoken.readframes(60 * RATE), "<i2"), np.zeros(RATE // 2)]
    return np.concatenate(parts)


@pytest.fixture(scope="module")
def recording(speech, tmp_path_factory):
    file = tmp_path_factory.mktemp("recording") / "meeting.wav"
    file.write_bytes(wav(speech))
    return file


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("gateway"), free_port()
    gateway = Process(
        [needs_venv("meeting"), "-m", "cordis_harness", "serve"],
        directory / "gateway.log",
        cwd=EXAMPLE,
        env=ENV | {"MEETING_PORT": str(port), "MEETING_DATA_DIR": str(directory)},
    )

    def run(audio):
        body = {"input": {"raw_audio": base64.b64encode(audio).decode()}}
        return http.post("/api/v1/pipelines/meeting_summary_v1/run", json=body)

    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=380
        ) as http:
            gateway.wait_until(lambda: listens(port) and http.get("/ready").is_success, 120)
            yield run
    finally:
        gateway.stop()


def statuses(answer):
    return {name: node["status"] for name, node in answer["nodes"].items()}


def test_the_environment_runs_this_checkout():
    assert output("-c", "import cordis_sdk; print(cordis_sdk.__file__)").startswith(str(ROOT))


@pytest.mark.parametrize(("suffix", "codec"), [("m4a", "aac"), ("mp3", "libmp3lame")])
def test_two_speakers_their_decision_and_a_to_do_are_found(run, recording, suffix, codec):
    answer = run(transcode(recording, suffix, codec).read_bytes()).json()
    assert statuses(answer) == {
        "asr": "success",
        "diarize": "success",
        "extract_decisions": "fallback",
        "classify_todos": "success",
    }
    segments = answer["nodes"]["diarize"]["output"]["enhanced_segments"]
    assert [s["speaker"] for s in segments] == ["Speaker 1", "Speaker 2"] * 2
    decision, _ = answer["nodes"]["extract_decisions"]["output"]["decision_points"]
    assert (decision["kind"], decision["speaker"]) == ("decision", "Speaker 1")
    assert "office in London" in decision["text"]
    [todo] = answer["result"]
    assert (todo["owner"], todo["due"]) == ("Speaker 2", "by Friday")


@pytest.mark.parametrize(
    "samples",
    [
        np.zeros(5 * RATE),
        np.random.default_rng(0).normal(0, 2000, 5 * RATE),
        8000 * np.sin(np.arange(5 * RATE) / 8),
        [],
    ],
    ids=["silence", "noise", "tone", "nothing"],
)
def test_no_speech_takes_the_skip_and_the_fallback(run, samples):
    response = run(wav(samples))
    answer = response.json()
    assert (response.status_code, answer["result"]) == (200, [])
    assert answer["meta"]["status"] == "fallback"
    assert statuses(answer) == {
        "asr": "success",
        "diarize": "skipped",
        "extract_decisions": "error",
        "classify_todos": "fallback",
    }
    assert "any speech" in answer["nodes"]["extract_decisions"]["error"]["data"]["user_message"]


@pytest.mark.parametrize("data", [b"", b"Dear all,", wav([0] * 100)[:30]], ids=len)
def test_what_is_not_a_recording_is_refused(run, data):
    assert "not audio" in run(data).json()["nodes"]["asr"]["error"]["message"]


def test_a_playlist_cannot_open_the_file_that_it_names(recording):
    playlist = f"ffconcat version 1.0\nfile {recording.name}\n".encode()
    read = f"import io, audio; list(audio.frames(io.BytesIO({playlist!r})))"
    done = python("-c", read, cwd=recording.parent, env={"PYTHONPATH": str(EXAMPLE / "asr")})
    assert "BadAudio: The file is not audio" in done.stderr


def test_a_title_that_is_not_utf8_is_no_obstacle(tmp_path):
    title = b"LIST\x14\0\0\0INFOINAM\x08\0\0\0" + "Réunion\0".encode("latin-1")
    file = tmp_path / "titled.wav"
    file.write_bytes(wav(np.zeros(16_000), 16_000).replace(b"data", title + b"data", 1))
    count = "import sys, audio; print(sum(map(len, audio.blocks(open(sys.argv[1], 'rb'), 5))))"
    assert output("-c", count, file, cwd=EXAMPLE / "asr") == "16000\n"


def test_a_recording_over_the_limit_is_refused(run):
    five_hours = wav(np.zeros(5 * 3600 * 10), rate=10)
    assert "longer than 4 hours" in run(five_hours).json()["nodes"]["asr"]["error"]["message"]


def test_speech_that_crosses_blocks_is_found_whole_and_once(recording):
    whole, in_blocks = (
        json.loads(output("-c", FIND_SPEECH, recording, seconds, cwd=EXAMPLE / "asr"))
        for seconds in (120, 2)
    )
    assert len(whole) == len(in_blocks) == len(TURNS)
    assert np.allclose(whole, in_blocks, atol=0.3)


def test_one_command_gives_minutes_of_a_file_too_large_to_send(speech, tmp_path):
    source = tmp_path / "long.wav"
    source.write_bytes(wav(np.concatenate([np.zeros(360 * RATE), speech])))
    stereo = transcode(source, "wav", "pcm_s16le")
    assert stereo.stat().st_size > 64 << 20
    minutes = output(EXAMPLE / "minutes.py", stereo, "--language", "en", cwd=tmp_path)
    assert "by sound: Speaker 1, Speaker 2\n" in minutes
    assert re.search(r"## Decisions\n\n- We decided .*London.* \(Speaker 1, 6:0\d\)", minutes)
    assert "| Speaker 2 | by Friday |" in minutes
    assert "found by wording" in minutes


@pytest.mark.parametrize(("name", "cause"), [("absent.mp3", "No such"), ("README.md", "not audio")])
def test_the_command_says_why_there_are_no_minutes(name, cause):
    done = python("minutes.py", name, cwd=EXAMPLE)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_stopping_the_command_stops_the_work(speech, start_process, tmp_path):
    (tmp_path / "long.wav").write_bytes(wav(np.tile(speech, 20)))
    command = [needs_venv("meeting"), EXAMPLE / "minutes.py", tmp_path / "long.wav"]
    process = start_process(command, env=ENV)
    process.wait_until(lambda: "heard up to" in process.output, timeout=300)
    started = psutil.Process(process.pid).children(recursive=True)
    assert process.stop() == 130
    assert process.output.count("heard up to") < 8  # of about 13
    eventually(lambda: not any(map(is_working, started)))


def is_working(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    "plugin", ["asr", "diarize", "decisions-model", "decisions-rules", "todos"]
)
def test_each_plugin_passes_the_tester(plugin):
    before = os.times().children_user  # CPU time, as the clock depends on the machine's load
    output("-m", "cordis_harness", "test", "--plugin-dir", EXAMPLE / plugin)
    assert os.times().children_user - before < 10
