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
    "cache": "It is an earlier result, from a cache.",
}
_ADVICE = {
    "missing_context": "The application supplies the context; changing arguments will not help.",
    "contract_violation": "The tool is at fault; changing arguments may not help.",
}
_MAYBE_RAN = "The call may have run. If it changes anything, check before repeating it."


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def blocks_of(reply: Reply) -> list[Block]:
    """The result, after any caveat about it."""
    value = reply.value
    blocks = reply.content or [
        text_block(value if value and type(value) is str else json_codec.encode(value).decode())
    ]
    if reply.http and (reply.http["headers"] or reply.http["status"] not in (200, 201, 204)):
        blocks = [*blocks, text_block(_http_note(reply.http))]
    if reply.violation:
        caveat = f"Warning: this result breaks the tool's contract ({reply.violation})."
        blocks = [text_block(caveat), *blocks]
    if reply.fallback:
        blocks = [text_block(_fallback_caveat(reply.fallback)), *blocks]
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
    if failure.maybe_executed:
        lines.append(_MAYBE_RAN)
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


def _http_note(http: dict[str, Any]) -> str:
    redirect = (
        ", a redirect that was not followed" if http["status"] in (301, 302, 307, 308) else ""
    )
    headers = (f"{name}: {value}" for name, value in http["headers"].items())
    return "\n".join([f"HTTP status {http['status']}{redirect}", *headers])


def _fallback_caveat(fallback: dict[str, Any]) -> str:
    what = f"the result of the step {fallback['node']!r}" if "node" in fallback else "this answer"
    source = _SOURCES.get(fallback["strategy"], "It is a stand-in, not real data.")
    age = f" It is {round(fallback['age_s'])} s old." if "age_s" in fallback else ""
    lines = [f"Note: {what} is a fallback, after a failure ({fallback['cause']}). {source}{age}"]
    if "user_message" in fallback:
        lines.append(f"For the user: {fallback['user_message']}")
    if fallback.get("maybe_executed"):
        lines.append(_MAYBE_RAN)
    return "\n".join(lines)
