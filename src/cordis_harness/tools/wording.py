"""A call's outcome in words. A model reads only text, so every doubt and hint must be in it."""

import math
from typing import Any

from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Failure
from cordis_protocol import json_codec
from cordis_protocol.names import shorten

Block = dict[str, Any]  # an MCP content block

_SOURCES = {
    "plugin": "It comes from a backup.",
    "cache": "It is an earlier result, {age_s} seconds old.",
    "pipeline": "Part of it is a stand-in, not real data.",
}
_ADVICE = {
    "missing_context": "The application supplies the context; changing arguments will not help.",
    "contract_violation": "The tool is at fault; changing arguments may not help.",
}


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def blocks_of(reply: Reply) -> list[Block]:
    """The result, after any caveat about it."""
    value = reply.value
    blocks = reply.content or [
        text_block(value if value and type(value) is str else json_codec.encode(value).decode())
    ]
    if reply.violation:
        caveat = f"Warning: this result breaks the tool's contract ({reply.violation})."
        blocks = [text_block(caveat), *blocks]
    if reply.fallback:
        blocks = [text_block(_fallback_caveat(reply.fallback, reply.nodes)), *blocks]
    return blocks


def failure_text(failure: Failure) -> str:
    data = failure.data
    code = f", code {failure.code}" if failure.kind == "plugin_error" else ""
    lines = [f"{failure.message} ({failure.kind}{code})"]
    if "suggestion" in data:
        lines.append(f"Suggestion: {data['suggestion']}")
    if "user_message" in data:
        lines.append(f"For the user: {data['user_message']}")
    if "details" in data:
        lines.append(f"Details: {shorten(json_codec.encode(data['details']).decode(), 2000)}")
    if failure.kind in _ADVICE:
        lines.append(_ADVICE[failure.kind])
    if data.get("maybe_executed"):
        lines.append("The call may have run. If it changes anything, check before repeating it.")
    elif failure.retry_after_s is not None:
        lines.append(f"Try again in {max(1, math.ceil(failure.retry_after_s))} s.")
    return "\n".join(lines)


def text_of(block: Block) -> str:
    """For a reader that takes nothing but text."""
    inner = block.get("resource")
    held = inner if isinstance(inner, dict) else block
    if isinstance(held.get("text"), str):
        return str(held["text"])
    facts = (block.get("type"), held.get("mimeType"), held.get("name"), held.get("uri"))
    return f"[{shorten(' '.join(str(fact) for fact in facts if fact), 2000)}: not shown]"


def _fallback_caveat(fallback: dict[str, Any], nodes: dict[str, Any] | None) -> str:
    strategy = "pipeline" if nodes else fallback["strategy"]
    source = _SOURCES.get(strategy, "It is a stand-in, not real data.")
    return (
        f"Note: this answer is a fallback, given after a failure ({fallback['cause']}). "
        + source.format(age_s=round(fallback.get("age_s", 0)))
    )
