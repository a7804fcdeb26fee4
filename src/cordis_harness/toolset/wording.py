"""A call's outcome in words. A model reads only text, so every doubt and hint must be in it."""

import math
from typing import Any

from cordis_harness.core import content
from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Failure
from cordis_protocol import json_codec
from cordis_protocol.names import shorten

Block = content.Block
text_block = content.text_block

APPROVAL_TOOL = "wait_for_approval"

_SOURCES = {
    "plugin": "It comes from a backup.",
    "cache": "It is an earlier result, from a cache.",
}
_ADVICE = {
    "missing_context": "The application supplies the context; changing arguments will not help.",
    "contract_violation": "The tool is at fault; changing arguments may not help.",
}
_MAYBE_RAN = "The call may have run. If it changes anything, check before repeating it."


def blocks_of(reply: Reply, *, beside_value: bool = False, text: bytes = b"") -> list[Block]:
    """The result, after any caveat about it. `beside_value`: the reader gets the value too.

    `text` is the value's JSON, if that is at hand.
    """
    blocks = reply.content
    if blocks is None or not (blocks or beside_value):
        blocks = [text_block(text.decode()) if text else content.block_of(reply.value)]
    elif not (beside_value or content.holds(blocks, reply.value)):
        blocks = [*blocks, content.block_of(reply.value)]
    if reply.http and (reply.http["headers"] or reply.http["status"] not in (200, 201, 204)):
        blocks = [*blocks, text_block(_http_note(reply.http))]
    if reply.violation:
        caveat = f"Warning: this result breaks the tool's contract ({reply.violation})."
        blocks = [text_block(caveat), *blocks]
    if reply.fallback:
        blocks = [text_block(_fallback_caveat(reply.fallback)), *blocks]
    return blocks


def failure_blocks(failure: Failure, *, beside_details: bool = False) -> list[Block]:
    """A tool's own account of its error goes whole, before what the gateway has to add."""
    data = failure.data
    blocks: list[Block] | None = data.get("content")
    if not blocks:
        return [text_block(failure_text(failure))]
    has_details = beside_details or content.holds(blocks, data.get("details"))
    notes = [f"This is the error of the step {data['node']!r}."] if "node" in data else []
    notes += _notes(failure.replace({"details": None}) if has_details else failure)
    return [*blocks, text_block("\n".join(notes))] if notes else blocks


def failure_text(failure: Failure) -> str:
    code = f", code {failure.code}" if failure.kind == "plugin_error" else ""
    return "\n".join([f"{failure.message} ({failure.kind}{code})", *_notes(failure)])


def _notes(failure: Failure) -> list[str]:
    data, lines = failure.data, []
    if "suggestion" in data:
        lines.append(f"Suggestion: {data['suggestion']}")
    if "user_message" in data:
        lines.append(f"For the user: {data['user_message']}")
    if "details" in data:
        lines.append(f"Details: {json_codec.encode(data['details']).decode()}")
    if failure.kind in _ADVICE:
        lines.append(_ADVICE[failure.kind])
    if failure.kind == "waiting" and "run" in data:
        lines.append(
            "There is no result yet. Do not repeat the call: it would then be made twice. For its"
            f' outcome, call {APPROVAL_TOOL} with {{"run_id": "{data["run"]["id"]}"}}.'
        )
    elif failure.maybe_executed:
        lines.append(_MAYBE_RAN)
    elif failure.retry_after_s is not None:
        lines.append(f"Try again in {max(1, math.ceil(failure.retry_after_s))} s.")
    return lines


def text_of(block: Block) -> str:
    """For a reader that takes nothing but text."""
    inner = block.get("resource")
    held = inner if isinstance(inner, dict) else block
    if isinstance(held.get("text"), str):
        return str(held["text"])
    kind = block.get("type")
    if kind not in ("image", "audio", "resource"):  # such as a link, which is all words
        return json_codec.encode(block).decode()
    facts = (kind, held.get("mimeType"), held.get("uri"))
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
