import re
from collections.abc import Iterator

from cordis_sdk import CordisPlugin, register_method

plugin = CordisPlugin()


def any_of(*patterns: str) -> re.Pattern:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Whisper writes Chinese in either script, so the patterns hold both.
DECISION = any_of(
    r"\b(decided|agreed|approved|settled on|(we|I) (decide|agree to|approve))\b",
    r"\b(decision is|(let's|let us|we'll|we will|we're going to) go (with|ahead))\b",
    r"[决決]定|[决決][议議]|敲定|批准|一致(同意|通[过過])|(我[们們]|大家)都?同意|就[这這][么麼]定",
)
ACTION = any_of(
    r"\b(I|we|you|he|she)('ll| will| needs? to| must| ha(ve|s) to|('m|'re| am| are) going to) \w",
    r"(?-i:\b(?!(?:It|This|That|There|They|What|Which|Who)\b)[A-Z][a-z]+) (will|needs to) (?!be\b)",
    r"\b(please \w|action item|is responsible for)",
    r"[负負][责責]|我[来來去会會]|(?<![申邀聘])[请請](?![问問求假])|麻[烦煩]|待[办辦]|[务務]必",
    r"(我[们們]?|你[们們]?)(需要|必[须須])",
)
UNSETTLED = any_of(
    r"[?？]$|[吗嗎呢][。.]?$",
    r"^\W*(if|unless)\b|\b(maybe|perhaps|might|whether|suppose)\b",
    r"(\b(not|never|nothing|nobody|no|to be|until)|n't) (\w+ ){0,3}(deci|agree|approv|settl)",
    r"(没|沒|未|不|待|再|能否).{0,3}([决決]定|同意|批准|敲定)|如果|假如|也[许許]|可能|是否|要不要",
)
NOT_AN_ACTION = any_of(r"\b(will|'ll|must) (not|never)\b|不(用|需要|必|[负負][责責])")
SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[DM]r\.)(?<!\bMs\.)(?<!\bMrs\.)\s+|(?<=[。！？])")
MID_SENTENCE_PAUSE_S = 1.5


@register_method("decision_rules_v1")
def extract(params: dict) -> dict:
    points = [
        {"kind": kind, "text": text, "speaker": segment["speaker"], "start": segment["start"]}
        for segment in rejoined(params["transcript"])
        for text in map(str.strip, SENTENCE_END.split(segment["text"]))
        if (kind := kind_of(text.replace("’", "'")))
    ]
    return {"decision_points": points}


def kind_of(sentence: str) -> str | None:
    if UNSETTLED.search(sentence):
        return None
    if DECISION.search(sentence):
        return "decision"
    return "action" if ACTION.search(sentence) and not NOT_AN_ACTION.search(sentence) else None


def rejoined(transcript: list[dict]) -> Iterator[dict]:
    """Puts back together a sentence that its speaker paused in."""
    held = None
    for segment in transcript:
        if held and goes_on(held, segment):
            text = f"{held['text']} {segment['text']}"
            held = segment | {"start": held["start"], "text": text}
            continue
        if held:
            yield held
        held = segment
    if held:
        yield held


def goes_on(before: dict, after: dict) -> bool:
    return (
        before["speaker"] == after["speaker"]
        and after["start"] - before.get("end", before["start"]) < MID_SENTENCE_PAUSE_S
        and not before["text"].rstrip().endswith(tuple(".!?。！？"))
        and len(before["text"]) < 200  # a transcript may have no full stops at all
    )


if __name__ == "__main__":
    plugin.run()
