"""Writes a run of the pipeline as Markdown."""

import re
from itertools import groupby

from cordis_runtime.logs import printable


def render(title: str, nodes: dict) -> str:
    heading = f"# Minutes of {plain(title)}"
    if nodes["diarize"]["status"] == "skipped":
        return f"{heading}\n\nNo speech was found in the recording."
    heard = nodes["diarize"]["output"]
    parts = [
        heading,
        f"Speakers, as told apart by sound: {plain(', '.join(heard['speakers']))}",
        "## Decisions",
        *decisions(nodes["extract_decisions"]),
        "## To-dos",
        todos(nodes["classify_todos"]),
        "## Transcript",
        *transcript(heard["enhanced_segments"]),
    ]
    return "\n\n".join(parts)


def decisions(node: dict) -> list[str]:
    if node["status"] == "error":
        return [f"They could not be worked out: {plain(node['error']['message'])}"]
    lines = [
        f"- {plain(point['text'])} ({plain(point['speaker'])}, {clock(point['start'])})"
        for point in node["output"]["decision_points"]
        if point["kind"] == "decision"
    ]
    by_rules = "_No model was configured or it did not answer, so these were found by wording._"
    return ["\n".join(lines) or "None were found.", *[by_rules] * (node["status"] == "fallback")]


def todos(node: dict) -> str:
    if node["status"] != "success":
        return "They could not be worked out."
    columns = ("text", "owner", "due", "category", "priority")
    rows = [
        f"| {' | '.join(plain(todo[c] or '') for c in columns)} | {clock(todo['start'])} |"
        for todo in node["output"]
    ]
    head = ["| To-do | Owner | Due | Category | Priority | At |", "|---" * 6 + "|"]
    return "\n".join(head + rows) if rows else "None were found."


def transcript(segments: list[dict]) -> list[str]:
    turns = [list(turn) for _, turn in groupby(segments, lambda segment: segment["speaker"])]
    return [
        f"**{plain(turn[0]['speaker'])}** ({clock(turn[0]['start'])}): "
        + plain(" ".join(segment["text"] for segment in turn))
        for turn in turns
    ]


def clock(seconds: float) -> str:
    return f"{int(seconds // 60)}:{int(seconds % 60):02}"


def plain(text: str) -> str:
    """What was said, or what a model wrote, is never markup or a terminal's command."""
    return re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", printable(" ".join(text.split())))
