"""Groups utterances by voice, without being told how many voices there are."""

import numpy as np

SAME_VOICE = 0.06  # groups that are nearer than this are one speaker
CHANCE = 0.2  # how far one second of speech strays from its speaker, by its words alone
LEAST_SECONDS = 3  # of speech, to count as a speaker
UNMISTAKABLE = 3  # or this many times further from every other group than one voice strays
MAX_COMPARED = 1000  # merging takes cubic time, so only the longest utterances found the groups


def group(voices: list[dict], most: int | None = None) -> list[int]:
    """A label for each voice. Equal labels are the same speaker."""
    seconds = np.array([voice["seconds"] for voice in voices], float)
    points = np.array([voice["vector"] for voice in voices], float)
    longest = np.argsort(-seconds, kind="stable")[:MAX_COMPARED]
    centres = _speakers(points[longest], seconds[longest])[:most]
    # An early merge may have been wrong, and a stray remark belongs to somebody.
    return np.argmin([_squared(points - centre) for centre in centres], axis=0).tolist()


def _speakers(centres: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Their centres, the most heard first.

    It joins the two nearest groups until they differ by more than chance explains.
    """
    alive = np.ones(len(centres), bool)

    def gaps_from(index: int) -> np.ndarray:
        allowed = SAME_VOICE + CHANCE * (1 / seconds + 1 / seconds[index])
        gaps = np.where(alive, _squared(centres - centres[index]) / allowed, np.inf)
        gaps[index] = np.inf
        return gaps

    gaps = np.array([gaps_from(index) for index in range(len(centres))], np.float32)
    while gaps.flat[nearest := gaps.argmin()] < 1:
        kept, joined = pair = list(divmod(nearest, len(centres)))
        centres[kept] = np.average(centres[pair], 0, seconds[pair])
        seconds[kept] += seconds[joined]
        alive[joined] = False
        gaps[joined] = gaps[:, joined] = np.inf
        gaps[kept] = gaps[:, kept] = gaps_from(kept)
    is_heard = seconds >= min(LEAST_SECONDS, seconds.max())
    is_speaker = alive & (is_heard | (gaps.min(axis=1) > UNMISTAKABLE))
    return centres[is_speaker][np.argsort(-seconds[is_speaker])]


def _squared(differences: np.ndarray) -> np.ndarray:
    return (differences**2).sum(axis=1)
