"""A server's resources, prompts and completion, as the methods that serve them."""

from collections.abc import Callable, Iterable
from typing import Any

from cordis_harness.backends.loose import members, text_of
from cordis_harness.core.failure import violation
from cordis_protocol import mcp_features as names
from cordis_protocol.contract import MethodSpec

# What `include` and `exclude` call them.
RESOURCES, PROMPTS, ELICITATION = "mcp:resources", "mcp:prompts", "mcp:elicitation"

_TEXT = {"type": "string"}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
_ARGUMENT = {"type": "object", "properties": {"name": _TEXT, "value": _TEXT}}
_PARAMS: dict[str, dict[str, Any]] = {
    names.PROMPT: {"arguments": _TEXTS},
    names.COMPLETE: {
        "argument": _ARGUMENT | {"required": ["name", "value"]},
        "context": {"type": "object", "properties": {"arguments": _TEXTS}},
    },
}


def specs_of(
    greeting: dict[str, Any], schemes: list[str], wants: Callable[[str], bool]
) -> list[MethodSpec]:
    declared = members(greeting, "capabilities")
    requests = []
    if "resources" in declared and wants(RESOURCES):
        requests += [names.RESOURCES, names.TEMPLATES, names.READ]
        if members(declared, "resources").get("subscribe") is True:
            requests.append(names.SUBSCRIBE)
    if "prompts" in declared and wants(PROMPTS):
        requests += [names.PROMPTS, names.PROMPT]
    if requests:  # not by its capability, which 2024-11-05 does not have
        requests.append(names.COMPLETE)
    return [
        MethodSpec(
            name=names.PREFIX + request,
            input_schema={"type": "object", "properties": _PARAMS.get(request, {})},
            output_schema={},
            meta={"schemes": schemes} if request == names.READ else {},
        )
        for request in requests
    ]


def schemes_in(listed: Iterable[Any]) -> list[str]:
    """Those of resources and templates. They say whose a URI may be, and nothing of any user."""
    uris = (text_of(item.get("uri") or item.get("uriTemplate")) for item in map(members, listed))
    return sorted({names.scheme_of(uri) for uri in uris if uri})


def require_well_formed(request: str, result: dict[str, Any]) -> None:
    """Raises Failure."""
    if request == names.COMPLETE:
        if not _is_list_of(members(result, "completion").get("values"), _is_text):
            raise violation("its `completion` has no list of `values`")
    elif request == names.READ:
        if not _is_list_of(result.get("contents"), lambda one: _is_text(members(one).get("uri"))):
            raise violation("its `contents` is not a list of resources")
    elif not _is_list_of(
        result.get("messages"), lambda one: _is_text(members(one, "content").get("type"))
    ):
        raise violation("its `messages` is not a list of messages")


def _is_list_of(value: Any, fits: Callable[[Any], bool]) -> bool:
    return type(value) is list and all(map(fits, value))


def _is_text(value: Any) -> bool:
    return type(value) is str
