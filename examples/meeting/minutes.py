"""Turns a recording into minutes in Markdown, through a gateway that it starts and stops."""

import argparse
import base64
import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
from asr import audio
from markdown_minutes import render

from cordis_client import Client, GatewayError
from cordis_runtime.logs import printable
from cordis_runtime.ports import free_port

HERE = Path(__file__).parent
MAX_FILE = 47 << 20  # as base64, it still fits a request of 64 MiB
START_S = 120


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, help="wav, mp3, m4a, flac, ogg, mp4 or webm")
    parser.add_argument("--language", help="a code such as en or zh; by default it is detected")
    parser.add_argument("--max-speakers", type=int, help="for when one voice is taken for several")
    parser.add_argument(
        "--participant",
        action="append",
        default=[],
        metavar="NAME",
        help='a name for whoever says "I am NAME"; may be repeated',
    )
    options = parser.parse_args()
    try:
        given = {"raw_audio": base64.b64encode(small_enough(options.recording)).decode()}
    except (OSError, audio.BadAudio) as error:
        sys.exit(f"error: {options.recording}: {getattr(error, 'strerror', error)}")
    hints = {"language": options.language, "max_speakers": options.max_speakers}
    given |= {name: value for name, value in hints.items() if value is not None}
    context = {"meeting_participants": options.participant}
    with gateway() as client:
        answer = run_pipeline(client, given, context)
    # The last node's fallback covers any error before it, so "200" alone proves nothing.
    nodes = answer.get("nodes", {})
    for outcome in (answer, nodes.get("asr", {}), nodes.get("diarize", {})):
        if error := outcome.get("error"):
            reasons = filter(None, [error["message"], error["data"].get("suggestion")])
            sys.exit(f"error: {printable('; '.join(reasons))}")
    print(render(options.recording.name, nodes))


def small_enough(path: Path) -> bytes:
    """The file itself, or else its sound as Opus, at a rate that fits the longest recording."""
    with path.open("rb") as file:
        if path.stat().st_size <= MAX_FILE:
            return file.read()
        print("compressing the recording", file=sys.stderr)
        packed = io.BytesIO()
        with av.open(packed, "w", "ogg") as ogg:
            settings = {"b": "24k", "vbr": "constrained", "compression_level": "3"}
            track = ogg.add_stream("libopus", audio.RATE, settings, layout="mono")
            for frame in audio.frames(file):
                ogg.mux(track.encode(frame))
            ogg.mux(track.encode(None))
        return packed.getvalue()


@contextlib.contextmanager
def gateway() -> Iterator[Client]:
    os.environ.pop("CORDIS_API_KEY", None)  # it is for some other gateway
    port = free_port()
    command = [sys.executable, "-m", "cordis_harness", "serve", "--config", HERE / "harness.yaml"]
    with tempfile.TemporaryDirectory() as data_dir:
        process = subprocess.Popen(
            command,
            env=os.environ | {"MEETING_PORT": str(port), "MEETING_DATA_DIR": data_dir},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        relay = threading.Thread(target=show_progress, args=[process.stdout], daemon=True)
        relay.start()
        try:
            client, give_up = Client(f"http://127.0.0.1:{port}"), time.monotonic() + START_S
            while not is_ready(client):
                if process.poll() is not None or time.monotonic() > give_up:
                    sys.exit("error: the gateway did not start")
                time.sleep(0.1)
            yield client
        finally:
            process.terminate()
            try:
                process.wait(3)
            except subprocess.TimeoutExpired:  # it is finishing a call that nobody now wants
                process.kill()
            relay.join(1)


def is_ready(client: Client) -> bool:
    with contextlib.suppress(GatewayError), client.stream("GET", "/ready") as answer:
        return answer.status == 200
    return False


def run_pipeline(client: Client, given: dict, context: dict) -> dict:
    """As a detached run, so that no connection has to stay open for hours."""
    try:
        run = client.start("meeting_summary_v1", given, context=context)
        while not run.has_ended:
            run = client.get_run(run.id, wait_s=20)
    except GatewayError as error:
        has_stopped = error.kind == "no_answer"
        sys.exit(f"error: {'the gateway has stopped' if has_stopped else printable(str(error))}")
    return run.body


def show_progress(log: Iterable[str]) -> None:
    """Of the gateway's log, what the transcriber says and whatever went wrong."""
    for line in log:
        try:
            entry = json.loads(line)
        except ValueError:
            entry = {"level": "ERROR", "message": line.rstrip()}
        is_progress = entry.get("plugin") == "asr_zh_v3" and entry["message"].startswith("heard")
        if is_progress or entry["level"] == "ERROR":
            print(printable(entry["message"]), file=sys.stderr)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
