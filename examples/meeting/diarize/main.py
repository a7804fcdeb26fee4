import re
from collections import Counter

from clusters import group

from cordis_sdk import CordisPlugin, register_method

plugin = CordisPlugin()
INTRODUCTION = r"(?:\b(?:I am|I['’]m|my name is) |我是|我叫)\s*"


@register_method("speaker_diarization_v1")
def diarize(params: dict) -> dict:
    segments = params["segments"]
    most = params.get("max_speakers")
    labels = label_all([segment.get("voice") for segment in segments], most and int(most))
    names = {label: f"Speaker {n}" for n, label in enumerate(dict.fromkeys(labels), 1)}
    names |= introduced(segments, labels, params.get("meeting_participants", []))
    return {
        "speakers": list(names.values()),
        "enhanced_segments": [
            {"start": s["start"], "end": s["end"], "speaker": names[label], "text": s["text"]}
            for s, label in zip(segments, labels, strict=True)
        ],
    }


def label_all(voices: list[dict | None], most: int | None) -> list[int]:
    """A segment with no measured voice goes to whoever spoke last."""
    measured = [voice for voice in voices if voice]
    found = group(measured, most) if measured else [0]
    remaining, label = iter(found), found[0]
    return [label := next(remaining) if voice else label for voice in voices]


def introduced(segments: list[dict], labels: list[int], participants: list[str]) -> dict[int, str]:
    """Voices that say "I am NAME", where only one voice claims only one listed name."""
    names = [name for name in participants if name.strip()]
    claims = set()
    for segment, label in zip(segments, labels, strict=True):
        for found in re.finditer(INTRODUCTION, segment["text"], re.IGNORECASE):
            rest = segment["text"][found.end() : found.end() + 200]
            claims |= {(label, name) for name in names if starts_with_name(rest, name)}
    voices, claimed = Counter(c[0] for c in claims), Counter(c[1] for c in claims)
    return {label: name for label, name in claims if voices[label] == claimed[name] == 1}


def starts_with_name(text: str, name: str) -> bool:
    """Not "Anna" for "Ann", nor "Ann's manager"."""
    is_whole = not re.match(r"[A-Za-z'’的]", text[len(name) :])
    return text[: len(name)].casefold() == name.casefold() and is_whole


if __name__ == "__main__":
    plugin.run()
