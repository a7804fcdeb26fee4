"""Measures how an utterance sounds, so that speakers can be told apart without the audio."""

from dataclasses import dataclass

import numpy as np
from audio import RATE

_FRAME, _HOP, _FFT = 640, 160, 1024  # 40 ms every 10 ms
_BANDS, _COEFFICIENTS = 40, 19
_PERIODS = slice(RATE // 400, RATE // 60)  # voices lie between 60 and 400 Hz
_MIN_FRAMES = 10
_SEMITONES_PER_UNIT = 18  # sets how much pitch counts beside timbre


def _mel_filters(low_hz: float, high_hz: float) -> np.ndarray:
    edges = np.geomspace(low_hz + 700, high_hz + 700, _BANDS + 2) - 700
    hertz = np.fft.rfftfreq(_FFT, 1 / RATE)
    return np.array([np.interp(hertz, edges[n : n + 3], [0, 1, 0]) for n in range(_BANDS)])


_WINDOW = np.hanning(_FRAME)
_WINDOW_OVERLAP = np.correlate(_WINDOW, _WINDOW, "full")[_FRAME - 1 :] / (_WINDOW @ _WINDOW)
_FILTERS = _mel_filters(100, 7000)
# The first coefficient is left out: it is only loudness.
_COSINES = np.cos(
    np.outer(np.arange(1, _COEFFICIENTS + 1), np.arange(_BANDS) + 0.5) * np.pi / _BANDS
)


@dataclass
class Sound:
    frames: int
    semitones: float
    timbre: np.ndarray  # the mean of the mel cepstra
    scatter: np.ndarray  # their covariance


def measure(samples: np.ndarray) -> Sound | None:
    """None if too little of it is voiced."""
    if len(samples) < _FRAME:
        return None
    frames = np.lib.stride_tricks.sliding_window_view(samples, _FRAME)[::_HOP]
    frames = (frames - frames.mean(axis=1, keepdims=True)) * _WINDOW
    power = np.abs(np.fft.rfft(frames, _FFT)) ** 2 + 1e-12
    energy = power.sum(axis=1)
    power = power[energy > np.percentile(energy, 90) / 100]
    periods = _periods(power)
    if len(periods) < _MIN_FRAMES:
        return None
    cepstra = np.log(power @ _FILTERS.T) @ _COSINES.T
    semitones = 12 * np.log2(RATE / np.median(periods))
    return Sound(len(power), semitones, cepstra.mean(axis=0), np.cov(cepstra.T))


def describe(sounds: list[Sound | None]) -> list[dict | None]:
    """Vectors that lie close together for one speaker. They compare only within a recording.

    What varies inside an utterance is the words, not the speaker, so it is scaled down.
    """
    measured = [sound for sound in sounds if sound]
    if not measured:
        return [None] * len(sounds)
    scatter = np.average([s.scatter for s in measured], 0, [s.frames for s in measured])
    scatter += np.eye(_COEFFICIENTS) / 100  # a steady tone has none
    scale = np.linalg.cholesky(np.linalg.inv(scatter * _COEFFICIENTS))

    def voice(sound: Sound) -> dict:
        vector = np.append(sound.timbre @ scale, sound.semitones / _SEMITONES_PER_UNIT)
        return {"seconds": sound.frames * _HOP / RATE, "vector": vector.round(3).tolist()}

    return [sound and voice(sound) for sound in sounds]


def _periods(power: np.ndarray) -> np.ndarray:
    """In samples, by autocorrelation, for the frames that have a pitch."""
    echo = np.fft.irfft(power)
    likeness = echo[:, _PERIODS] / echo[:, :1]
    periods = likeness.argmax(axis=1) + _PERIODS.start
    return periods[likeness.max(axis=1) / _WINDOW_OVERLAP[periods] > 0.6]
