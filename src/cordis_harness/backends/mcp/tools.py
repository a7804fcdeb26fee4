"""An MCP server's tools as methods."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from cordis_harness.backends.existing import require_short
from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.mcp import features
from cordis_harness.backends.mcp.messages import Message
from cordis_harness.backends.offer import Offer, OfferBuilder, UnusableError
from cordis_harness.config.harness import PluginSource
from cordis_protocol import hints, mcp
from cordis_protocol.contract import MethodSpec
from cordis_protocol.imported import ImportedSchema
from cordis_protocol.pacing import paced


@dataclass(frozen=True, slots=True)
class Tool:
    name: str  # the server's, which a method's name cannot always be
    headers: dict[str, str]
    mirrored: mcp.Mirrored
    has_output_schema: bool
    text_is_json: bool

    def headers_for(self, arguments: Message) -> dict[str, str]:
        if not self.mirrored:
            return self.headers
        headers = self.headers | mcp.param_headers(self.mirrored, arguments)
        require_short("", headers)
        return headers


def offer_of(
    source: PluginSource,
    tools: list[Any],
    greeting: Message,
    schemes: list[str],
    *,
    uses_headers: bool,
) -> Offer[Tool]:
    builder: OfferBuilder[Tool] = OfferBuilder(source)
    # A `contract` narrows a plugin to its methods, as `include` does.
    if source.contract is None or source.config.include:
        builder.features = features.specs_of(greeting, schemes, builder.wants)
    builder.wants(features.ELICITATION)  # so that a pattern for it is known to match
    for tool in map(members, paced(tools)):
        name = text_of(tool.get("name"))
        if not builder.wants(name):
            continue
        try:
            spec = _method(name, tool)
            if any(spec.name == feature.name for feature in builder.features):
                raise UnusableError("the gateway uses that name itself")
            if uses_headers and mcp.misuses_header_keyword(tool.get("inputSchema")):
                raise UnusableError(f"its `{mcp.HEADER_KEYWORD}` breaks the rules of MCP")
            route = Tool(
                name,
                {mcp.NAME_HEADER: mcp.encode_header(name)} if uses_headers else {},
                mcp.mirrored_params(tool.get("inputSchema")) if uses_headers else {},
                bool(tool.get("outputSchema")),
                any(fnmatchcase(name, pattern) for pattern in source.config.json_text),
            )
            builder.add(spec, route)
        except UnusableError as reason:
            builder.leave_out(name, reason)
    server = members(greeting, "serverInfo") or members(greeting, "_meta", mcp.META_SERVER_INFO)
    about = server.get("description") or server.get("title")
    builder.instructions = text_of(greeting.get("instructions"))
    return builder.build(about, server.get("version"))


def _method(name: str, tool: Message) -> MethodSpec:
    if members(tool, "execution").get("taskSupport") == "required":
        raise UnusableError("it runs only as an MCP task")
    annotations = members(tool, "annotations")
    title = text_of(tool.get("title")) or None
    return MethodSpec(
        name="_".join(name.split()),
        title=title,
        description=text_of(tool.get("description")) or title or "",
        annotations=annotations,
        icons=tuple(map(members, items_of(tool.get("icons")))),
        meta=members(tool, "_meta"),
        input_schema=ImportedSchema(tool.get("inputSchema"), is_input=True),
        output_schema=ImportedSchema(tool.get("outputSchema")),
        # `idempotentHint` is not enough: a fallback could then answer for a write that failed.
        idempotent=annotations.get(hints.READ_ONLY) is True,
    )
