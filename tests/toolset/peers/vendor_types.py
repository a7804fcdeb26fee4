"""Holds lists and messages to the types in the vendors' own libraries. Prints each misfit.

Standard input has `[[format, "tools" | "messages", items], ...]`.
"""

import json
import sys
from collections.abc import Iterator

import anthropic.types
import openai.types.chat as chat
import openai.types.responses as responses
import pydantic
from google.genai import types as gemini

CHAT = {
    "tools": chat.ChatCompletionFunctionToolParam,
    "messages": chat.ChatCompletionToolMessageParam,
}
TYPES = {
    "openai": CHAT,
    "deepseek": CHAT,
    "responses": {
        "tools": responses.FunctionToolParam,
        "messages": responses.response_input_param.FunctionCallOutput,
    },
    "anthropic": {"tools": anthropic.types.ToolParam, "messages": anthropic.types.MessageParam},
    "gemini": {"tools": gemini.Tool, "messages": gemini.Content},
}


def whole(value):
    """Fields of the type `Iterable` are checked only as they are read."""
    if isinstance(value, dict):
        return {key: whole(inner) for key, inner in value.items()}
    return list(map(whole, value)) if isinstance(value, list | Iterator) else value


for format, kind, items in json.load(sys.stdin):
    adapter = pydantic.TypeAdapter(list[TYPES[format][kind]])
    try:
        kept = whole(adapter.validate_python(items))
        if format != "gemini" and kept != items:  # Gemini's types refuse unknown keys themselves
            print(format, kind, "has keys that the library does not know")
    except pydantic.ValidationError as error:
        print(format, kind, str(error)[:1000])
