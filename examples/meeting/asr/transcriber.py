"""Turns utterances into text."""

import bisect
import itertools

import numpy as np
import transformers
from audio import RATE
from speech import GAP_S, Utterance

_GAP = np.zeros(int(GAP_S * RATE), np.float32)
_EARLY_S = 0.4  # a word that seems to begin this far back in a gap belongs after it


class Whisper:
    def __init__(self, model: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._pipeline = transformers.pipeline("automatic-speech-recognition", model=model)

    def texts(self, window: list[Utterance], language: str | None) -> list[str]:
        """One for each utterance. They are heard together, and the words dealt out by time."""
        parts = [np.concatenate([utterance.samples, _GAP]) for utterance in window]
        ends = list(itertools.accumulate(len(part) / RATE for part in parts))
        heard = self._pipeline(
            np.concatenate(parts),
            return_timestamps="word",
            generate_kwargs={"language": language, "task": "transcribe", "num_beams": 1},
        )
        texts = [""] * len(window)
        for word in heard["chunks"]:
            # By its start, because a word's end takes in the pause after it.
            start = word["timestamp"][0] + _EARLY_S
            texts[bisect.bisect(ends[:-1], start)] += word["text"]
        return [text.strip() for text in texts]
