"""Tools, tool calls and their results as the chat APIs have them."""

import contextlib
import copy
from dataclasses import dataclass
from typing import Any

import msgspec

from cordis_harness.core.failure import Failure
from cordis_harness.toolset import inlining, strict, wording
from cordis_harness.toolset.tools import Tool
from cordis_protocol import json_codec, large_json
from cordis_protocol.subschemas import subschemas

FORMATS = ("openai", "deepseek", "anthropic")
_REFUSED_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "not", "enum", "const")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@dataclass(frozen=True)
class Answer:
    call_id: str
    blocks: list[wording.Block]
    is_error: bool
    meta: dict[str, Any]


def listing(tool: Tool, anthropic: bool, is_strict: bool) -> msgspec.Raw:
    entry: dict[str, Any] = {"name": tool.name, "description": tool.description}
    if is_strict:
        schema, entry["strict"] = tool.view(_converted, anthropic).schema, True
    else:
        schema = _acceptable(tool.method.input.published)
    entry["input_schema" if anthropic else "parameters"] = schema
    return msgspec.Raw(
        json_codec.encode(entry if anthropic else {"type": "function", "function": entry})
    )


async def parse_arguments(arguments: Any) -> tuple[Any, bool]:
    """From a model's JSON text or object; and whether strict mode may have written it."""
    if not isinstance(arguments, str):
        return arguments, True
    try:
        params = await large_json.decode(arguments.strip().encode() or b"{}")
    except json_codec.JsonError as error:
        raise _not_json("the arguments are", error) from None
    return params, any(mark in arguments for mark in strict.MARKS)


def restored(tool: Tool, arguments: dict[str, Any], anthropic: bool) -> Any:
    """The params that arguments in strict mode's form stand for. Raises Failure."""
    try:
        params = tool.view(_converted, anthropic).restore(arguments)
        if json_codec.deeper_than(params, json_codec.MAX_DEPTH):
            raise json_codec.TooDeepError
    except json_codec.JsonError as error:
        raise _not_json(f"the text in a `{strict.JSON_TEXT}` is", error) from None
    return params


def _not_json(subject: str, error: json_codec.JsonError) -> Failure:
    message = f"The tool was not called: {subject} not valid JSON: {error}"
    return Failure("parse_error", message, suggestion="call it again with one complete JSON object")


def openai_messages(answers: list[Answer]) -> list[dict[str, Any]]:
    return [
        {
            "role": "tool",
            "tool_call_id": answer.call_id,
            "content": "Error: " * answer.is_error
            + ("\n".join(map(wording.text_of, answer.blocks)) or "(nothing)"),
        }
        for answer in answers
    ]


def anthropic_messages(answers: list[Answer]) -> list[dict[str, Any]]:
    results = [
        {
            "type": "tool_result",
            "tool_use_id": answer.call_id,
            "content": list(map(_anthropic_block, answer.blocks)),
            "is_error": answer.is_error,
        }
        for answer in answers
    ]
    return [{"role": "user", "content": results}] if results else []


def _anthropic_block(block: wording.Block) -> dict[str, Any]:
    if block.get("type") == "image" and block.get("mimeType") in _IMAGE_TYPES:
        source = {"type": "base64", "media_type": block["mimeType"], "data": block.get("data")}
        return {"type": "image", "source": source}
    text = wording.text_of(block)
    return wording.text_block(text if text.strip() else "(nothing)")  # a blank one is refused


def _converted(tool: Tool, anthropic: bool) -> strict.Converted:
    dialect = strict.ANTHROPIC if anthropic else strict.OPENAI
    return strict.convert(tool.method.input.source, dialect)


def _acceptable(schema: dict[str, Any]) -> dict[str, Any]:
    """Unchanged, but for forms over which a vendor refuses the whole request and all its tools."""
    with contextlib.suppress(inlining.InexpressibleError, inlining.TooLargeError):
        schema, _ = inlining.Inliner(schema).flatten(schema)
    schema = copy.deepcopy(schema) | {"type": "object"}
    if rules := {key: schema.pop(key) for key in _REFUSED_AT_THE_ROOT if key in schema}:
        schema |= inlining.described(schema.get("description", ""), rules)
    schema.setdefault("properties", {})
    for _, inner in subschemas(schema):
        if inner.get("type") == "array":
            inner.setdefault("items", {})
    return schema
