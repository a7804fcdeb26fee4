import asyncio
import base64
import functools
import io
import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import audio
import voice

from cordis_sdk import Context, CordisError, CordisPlugin, register_method

MODEL = os.environ.get("MEETING_WHISPER_MODEL") or "openai/whisper-small"
BLOCK_S = 120

plugin = CordisPlugin()
log = logging.getLogger(__name__)
worker = ThreadPoolExecutor(1)  # the models hold state, and one call already uses every core


@register_method("asr_zh_v3")
async def transcribe(params: dict, ctx: Context) -> dict:
    try:
        recording = base64.b64decode(params["audio_blob"])
    except ValueError:
        raise CordisError(400, "audio_blob is not base64") from None
    steps = segments_by_window(recording, params.get("language"))
    next_step = functools.partial(asyncio.get_running_loop().run_in_executor, worker, next)
    segments = []
    try:
        # One window at a time, so that the work ends soon after the caller leaves.
        while (more := await next_step(steps, None)) is not None:
            segments += more
            if more:
                await ctx.progress(more[-1]["end"], message=f"heard {more[-1]['end']:.0f} s")
    except audio.BadAudio as error:
        raise CordisError(415, str(error), {"user_message": f"{error}."}) from None
    voices = voice.describe([segment["voice"] for segment in segments])
    return {"segments": [s | {"voice": v} for s, v in zip(segments, voices, strict=True)]}


def segments_by_window(recording: bytes, language: str | None) -> Iterator[list[dict]]:
    # Reading it through takes seconds, and finds a bad file before an hour is spent on it.
    for _ in audio.blocks(io.BytesIO(recording), BLOCK_S):
        yield []
    import speech  # torch takes seconds to import, so the plugin answers /health first

    blocks = audio.blocks(io.BytesIO(recording), BLOCK_S)
    for window in speech.windows(speech.utterances(blocks)):
        texts = []
        if window:
            texts = load_whisper().texts(window, language)
            log.info("heard up to %.0f s", window[-1].start + window[-1].seconds)
        yield [segment(*pair) for pair in zip(window, texts, strict=True) if pair[1]]


def segment(utterance: Any, text: str) -> dict:
    start, end = utterance.start, utterance.start + utterance.seconds
    measured = voice.measure(utterance.samples)
    return {"start": round(start, 2), "end": round(end, 2), "text": text, "voice": measured}


@functools.cache
def load_whisper() -> Any:
    from transcriber import Whisper

    try:
        return Whisper(MODEL)
    except (OSError, ValueError):
        log.exception("the model could not be loaded")
        message = (
            f"The model {MODEL} could not be loaded; check MEETING_WHISPER_MODEL and the network"
        )
        raise CordisError(-32001, message) from None


if __name__ == "__main__":
    plugin.run()
