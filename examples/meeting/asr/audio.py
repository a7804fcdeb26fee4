"""Decodes a recording a little at a time, so that memory does not grow with its length."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import BinaryIO

import av
import numpy as np

RATE = 16_000
MAX_HOURS = 4
_MAX_DAMAGED_PACKETS = 25  # about half a second; files that were cut or joined have a few
# FFmpeg also reads playlists, which would let an upload name files and URLs for it to open.
_ONLY_AUDIO = {"format_whitelist": "wav,w64,aiff,caf,flac,mp3,aac,ogg,mov,matroska,asf,amr"}
_TOO_LONG = f"The recording is longer than {MAX_HOURS} hours; split it"


class BadAudio(Exception):
    """Its text is for the person who sent the file."""


def frames(file: BinaryIO) -> Iterator[av.AudioFrame]:
    """The first audio track, as mono floats at RATE."""
    try:
        with av.open(file, "r", container_options=_ONLY_AUDIO) as opened:
            if not opened.streams.audio:
                raise BadAudio("The file has no audio track")
            if (opened.duration or 0) > MAX_HOURS * 3600 * av.time_base:
                raise BadAudio(_TOO_LONG)
            length = 0
            for frame in _resampled(_decoded(opened)):
                length += frame.samples
                if length > MAX_HOURS * 3600 * RATE:  # the header may not have said
                    raise BadAudio(_TOO_LONG)
                yield frame
    except (av.FFmpegError, ValueError):
        raise BadAudio(
            "The file is not audio that can be read; send wav, mp3, m4a, flac, ogg, mp4 or webm"
        ) from None


def blocks(file: BinaryIO, seconds: int) -> Iterator[np.ndarray]:
    waiting = av.AudioFifo()
    for frame in frames(file):
        waiting.write(frame)
        if waiting.samples >= seconds * RATE:
            yield waiting.read().to_ndarray()[0]
    if waiting.samples:
        yield waiting.read().to_ndarray()[0]


def _decoded(opened: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    damaged, seconds = 0, 0.0
    for packet in opened.demux(audio=0):
        try:
            for frame in packet.decode():
                seconds += frame.samples / frame.sample_rate
                yield frame
        except av.InvalidDataError:
            damaged += 1
        if damaged > _MAX_DAMAGED_PACKETS:
            break
    if damaged > _MAX_DAMAGED_PACKETS or (damaged and not seconds):
        raise BadAudio(f"The recording is damaged after about {seconds:.0f} s; export it again")


def _resampled(decoded: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    # Recordings that were joined can change rate or channels part of the way through.
    for _, run in groupby(decoded, lambda f: (f.sample_rate, f.layout.name, f.format.name)):
        resampler = av.AudioResampler("flt", "mono", RATE)
        for frame in chain(run, [None]):
            for converted in resampler.resample(frame):
                converted.pts = None
                yield converted
