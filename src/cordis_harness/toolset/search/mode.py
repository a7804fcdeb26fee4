"""`mode=search`: the two tools that stand for all the others."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from cordis_harness.config.curation import CALL_TOOL, SEARCH_TOOL
from cordis_harness.core.call import Call, Name, Reply
from cordis_harness.core.failure import Failure, invalid_params
from cordis_harness.core.target import Outcome, Target
from cordis_harness.toolset.cutting import chars_in
from cordis_harness.toolset.search.finder import DEFAULT_LIMIT, MAX_LIMIT, MAX_QUERY_CHARS, Finder
from cordis_harness.toolset.search.fitting import fitted
from cordis_harness.toolset.selection import Selection
from cordis_harness.toolset.tool import Tool
from cordis_protocol import json_codec
from cordis_protocol.contract import Method, MethodSpec
from cordis_protocol.imported import ImportedSchema

T = TypeVar("T")
NAMES = (SEARCH_TOOL, CALL_TOOL)
_NONE_FOUND = "No tool matches. Try other words."


async def _never_served(call: Call) -> Reply:
    raise Failure("internal_error", "The way in answers for this tool")


def built_in(name: str, title: str, description: str, /, reads: bool, **properties: Any) -> Tool:
    """Its first param is required."""
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    spec = MethodSpec(
        name=name, title=title, description=description, idempotent=reads,
        annotations={"readOnlyHint": True} if reads else {},
        # This kind of schema is compiled only when it is used.
        input_schema=ImportedSchema(schema | {"additionalProperties": False}, is_input=True),
        output_schema=ImportedSchema({}),
    )  # fmt: skip
    return Tool(name, Target(name, Method(spec), _never_served, reads, lists_output=False))


_SEARCH = built_in(
    SEARCH_TOOL,
    "Search tools",
    "Finds tools for a task, among many that are not listed. Gives the best matches first, each"
    " with its name, description and input schema. Run one with call_tool.",
    reads=True,
    query={
        "type": "string",
        "description": "What you want to do, in a few words, such as: create an issue",
        "minLength": 1,
        "maxLength": MAX_QUERY_CHARS,
    },
    limit={"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT},
)
_CALL = built_in(
    CALL_TOOL,
    "Call a tool",
    "Runs a tool that search_tools has found.",
    reads=False,
    name={"type": "string", "description": "The tool's name, exactly as it was found"},
    arguments={"type": "object", "description": "Its arguments, as its input schema says"},
)


def listing(finder: Finder, entry: Callable[[Tool], T]) -> list[T]:
    finder.warm_up()
    return [entry(_SEARCH), entry(_CALL)]


async def answer(finder: Finder, call: Call, selection: Selection) -> Outcome | None:
    """None for a sound `call_tool`, which it makes into an ordinary call of the tool named."""
    try:
        if call.request.name.text == SEARCH_TOOL:
            return Outcome(await _search(finder, call, selection), None)
        params = checked(_CALL, call.request.params)
    except Failure as failure:
        return Outcome(failure.detached(), None)
    call.amend(name=Name("tool", params["name"]), params=params.get("arguments", {}))
    return None


async def _search(finder: Finder, call: Call, selection: Selection) -> Reply:
    params = checked(_SEARCH, call.request.params)
    query, limit = params["query"], int(params.get("limit", DEFAULT_LIMIT))
    found = await finder.find(call.caller, selection, query, limit, lambda tool: tool.view(_entry))
    room = call.caller.max_result_chars
    if room and chars_in({"tools": found}) > room:
        entries = map(json_codec.decode_trusted, found)
        return Reply(await asyncio.to_thread(fitted, entries, room))
    return Reply({"tools": found} if found else {"tools": [], "note": _NONE_FOUND})


def checked(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    params = tool.listed.restore(arguments)
    if problem := tool.method.input.problem(params):
        raise invalid_params(problem)
    return params


def _entry(tool: Tool) -> msgspec.Raw:
    schema = tool.listed.input_schema()
    entry = {"name": tool.name, "description": tool.description, "inputSchema": schema}
    return msgspec.Raw(json_codec.encode(entry))
