"""Tools, tool calls and their results as each chat API has them."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from cordis_harness.toolset import gemini_schema, repairs, strict, wording
from cordis_harness.toolset.restoring import not_json
from cordis_harness.toolset.tools import Tool
from cordis_protocol import json_codec, large_json

Json = dict[str, Any]

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_GEMINI_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp")
_GEMINI_BAD_START = re.compile(r"^(?=[0-9-])")
_NOTHING = "(nothing)"  # a blank result is refused


class ToolCall(NamedTuple):
    id: str | None  # Gemini may give none
    name: str
    arguments: Any


class Answer(msgspec.Struct, frozen=True):
    call: ToolCall
    blocks: list[wording.Block]
    is_error: bool
    meta: Json


class Format:
    """OpenAI's Chat Completions, from which the others differ."""

    call_shape = '{"id", "function": {"name", "arguments"}}'

    def __init__(self, dialect: strict.Dialect | None) -> None:
        self.dialect = dialect

    def entry(self, tool: Tool, schema: Json, is_strict: bool) -> Json:
        function = {"name": tool.name, "description": tool.description, "parameters": schema}
        return {"type": "function", "function": function | _strict_flag(is_strict)}

    def tools(self, entries: list[msgspec.Raw]) -> list[Any]:
        return entries

    def is_call(self, item: Json) -> bool:
        """Whether an item of a model's output is meant as a call in this format."""
        return "function" in item

    def call(self, item: Json) -> ToolCall | None:
        """None if it has no id or name."""
        match item:
            case {"id": str(call_id), "function": {"name": str(name)} as function}:
                return ToolCall(call_id, name, function.get("arguments"))
        return None

    def tool_name(self, listed: str) -> str:
        return listed

    def messages(self, answers: list[Answer]) -> list[Json]:
        return [
            {"role": "tool", "tool_call_id": answer.call.id, "content": _marked_text(answer)}
            for answer in answers
        ]


class _Responses(Format):
    call_shape = '{"type": "function_call", "call_id", "name", "arguments"}'

    def entry(self, tool: Tool, schema: Json, is_strict: bool) -> Json:
        function = super().entry(tool, schema, is_strict)["function"]
        return {"type": "function", **function, "strict": is_strict}  # absent, it means true

    def is_call(self, item: Json) -> bool:
        return item.get("type") == "function_call"

    def call(self, item: Json) -> ToolCall | None:
        match item:
            case {"call_id": str(call_id), "name": str(name)}:
                return ToolCall(call_id, name, item.get("arguments"))
        return None

    def messages(self, answers: list[Answer]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": one.call.id, "output": self._output(one)}
            for one in answers
        ]

    def _output(self, answer: Answer) -> str | list[Json]:
        text = _marked_text(answer, _IMAGE_TYPES)
        images = [
            {"type": "input_image", "image_url": f"data:{image['mimeType']};base64,{image['data']}"}
            for image in answer.blocks
            if _is_image(image, _IMAGE_TYPES)
        ]
        return [{"type": "input_text", "text": text}, *images] if images else text


class _Anthropic(Format):
    call_shape = '{"type": "tool_use", "id", "name", "input"}'

    def entry(self, tool: Tool, schema: Json, is_strict: bool) -> Json:
        entry = {"name": tool.name, "description": tool.description, "input_schema": schema}
        return entry | _strict_flag(is_strict)

    def is_call(self, item: Json) -> bool:
        return item.get("type") == "tool_use"

    def call(self, item: Json) -> ToolCall | None:
        match item:
            case {"id": str(call_id), "name": str(name)}:
                return ToolCall(call_id, name, item.get("input"))
        return None

    def messages(self, answers: list[Answer]) -> list[Json]:
        results = [
            {
                "type": "tool_result",
                "tool_use_id": answer.call.id,
                "content": list(map(self._block, answer.blocks)),
                "is_error": answer.is_error,
            }
            for answer in answers
        ]
        return [{"role": "user", "content": results}] if results else []

    def _block(self, block: wording.Block) -> Json:
        if _is_image(block, _IMAGE_TYPES):
            source = {"type": "base64", "media_type": block["mimeType"], "data": block["data"]}
            return {"type": "image", "source": source}
        text = wording.text_of(block)
        return wording.text_block(text if text.strip() else _NOTHING)


class _Gemini(Format):
    call_shape = '{"functionCall": {"name", "args"}}'

    def entry(self, tool: Tool, schema: Json, is_strict: bool) -> Json:
        return {
            "name": _GEMINI_BAD_START.sub("_", tool.name),
            "description": tool.description,
            "parametersJsonSchema": gemini_schema.convert(repairs.normal_copy(schema)),
        }

    def tools(self, entries: list[msgspec.Raw]) -> list[Any]:
        return [{"functionDeclarations": entries}] if entries else []

    def is_call(self, item: Json) -> bool:
        return self._function_call(item) is not None

    def call(self, item: Json) -> ToolCall | None:
        match self._function_call(item):
            case {"name": str(name)} as call if isinstance(call.get("id"), str | None):
                return ToolCall(call.get("id"), name, call.get("args"))
        return None

    def tool_name(self, listed: str) -> str:
        return listed.removeprefix("_")  # no tool's own name starts with one

    def messages(self, answers: list[Answer]) -> list[Json]:
        parts = [{"functionResponse": self._response(answer)} for answer in answers]
        return [{"role": "user", "parts": parts}] if parts else []

    def _function_call(self, item: Json) -> Any:
        """From a part, as the API or its Python library spells it; or the bare call."""
        if "name" in item and "type" not in item:
            return item
        return item.get("functionCall", item.get("function_call"))

    def _response(self, answer: Answer) -> Json:
        # As text, since Gemini would try to resolve any `$ref` in a structure.
        text = _text(answer, _GEMINI_IMAGE_TYPES)
        images = [
            {"inlineData": {"mimeType": block["mimeType"], "data": block["data"]}}
            for block in answer.blocks
            if _is_image(block, _GEMINI_IMAGE_TYPES)
        ]
        response = {
            "id": answer.call.id,
            "name": answer.call.name,
            "response": {"error" if answer.is_error else "output": text},
            "parts": images or None,
        }
        return {key: value for key, value in response.items() if value is not None}


OPENAI = Format(strict.CHAT)
FORMATS = {
    "openai": OPENAI,
    "deepseek": Format(strict.DEEPSEEK),
    "responses": _Responses(strict.OPENAI),
    "anthropic": _Anthropic(strict.ANTHROPIC),
    "gemini": _Gemini(None),  # its strictness is a setting of the request
}


def lister(format: Format, is_strict: bool) -> Callable[[Tool], msgspec.Raw]:
    """Gives the entries of one list. A tool that does not fit strict mode stays non-strict."""
    dialect = format.dialect if is_strict else None
    left = dialect.budget if dialect else None

    def entry(tool: Tool) -> msgspec.Raw:
        nonlocal left
        if dialect and (left is None or left.tools) and (found := tool.view(_strict_entry, format)):
            if left is None:
                return found[0]
            after = strict.Cost(*map(operator.sub, left, found[1]))
            if min(after) >= 0:
                left = after
                return found[0]
        return tool.view(_plain_entry, format)

    return entry


async def parse_arguments(arguments: Any) -> Any:
    """From a model's JSON text or object."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return await large_json.decode(arguments.strip().encode() or b"{}")
    except json_codec.JsonError as error:
        raise not_json("the arguments are", error) from None


def _plain_entry(tool: Tool, format: Format) -> msgspec.Raw:
    schema = tool.listed.input_schema()
    schema = schema if "properties" in schema else schema | {"properties": {}}
    return msgspec.Raw(json_codec.encode(format.entry(tool, schema, False)))


def _strict_entry(tool: Tool, format: Format) -> tuple[msgspec.Raw, strict.Cost] | None:
    assert format.dialect
    schema = strict.convert(repairs.normal_copy(tool.listed.input_schema()), format.dialect)
    if schema is None:
        return None
    return msgspec.Raw(json_codec.encode(format.entry(tool, schema, True))), strict.cost(schema)


def _strict_flag(is_strict: bool) -> Json:
    return {"strict": True} if is_strict else {}


def _is_image(block: wording.Block, types: tuple[str, ...]) -> bool:
    return block.get("type") == "image" and block.get("mimeType") in types and "data" in block


def _text(answer: Answer, shown: tuple[str, ...]) -> str:
    """An image of a type that is `shown` goes beside the text, which only marks its place."""
    texts = ("[image]" if _is_image(b, shown) else wording.text_of(b) for b in answer.blocks)
    return "\n".join(texts) or _NOTHING


def _marked_text(answer: Answer, shown: tuple[str, ...] = ()) -> str:
    """For an API with no flag for errors."""
    return "Error: " * answer.is_error + _text(answer, shown)
