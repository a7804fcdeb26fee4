"""Finds the speech in a recording, because Whisper invents words for silence and noise."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import torch
from audio import RATE

_threads = torch.get_num_threads()
import silero_vad  # noqa: E402

torch.set_num_threads(_threads)  # that import sets it to 1, for Whisper too

GAP_S = 0.5  # of silence between the utterances in a window
_WINDOW_S = 28  # Whisper hears 30 s at a time
_PAUSE_MS = 300
_detector = silero_vad.load_silero_vad()


@dataclass
class Utterance:
    """Speech between two pauses."""

    start: float
    samples: np.ndarray

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE


def utterances(blocks: Iterable[np.ndarray]) -> Iterator[list[Utterance]]:
    """Those that end in each block."""
    held, offset = np.zeros(0, np.float32), 0
    for block, following in pairwise(chain(blocks, [None])):
        held = np.concatenate([held, np.nan_to_num(block).clip(-1, 1)])
        spans = silero_vad.get_speech_timestamps(
            torch.from_numpy(held),
            _detector,
            min_silence_duration_ms=_PAUSE_MS,
            max_speech_duration_s=_WINDOW_S - 1,
            speech_pad_ms=100,
        )
        done = len(held)
        if following is not None:  # speech that reaches the last second may go on
            done = max(0, done - RATE)
            while spans and spans[-1]["end"] > done:
                done = min(done, spans.pop()["start"])
        yield [
            Utterance((offset + s["start"]) / RATE, held[s["start"] : s["end"]].copy())
            for s in spans
        ]
        held, offset = held[done:], offset + done


def windows(batches: Iterable[list[Utterance]]) -> Iterator[list[Utterance]]:
    """As many as fit at a time: Whisper works as hard on one word as on half a minute.

    An empty window follows each batch, so that the caller can stop during a long silence.
    """
    window: list[Utterance] = []
    for batch in batches:
        for utterance in batch:
            if sum(u.seconds + GAP_S for u in (*window, utterance)) > _WINDOW_S:
                yield window
                window = []
            window.append(utterance)
        yield []
    yield window
