"""The ways in for models, wired into a gateway."""

from cordis_harness.api.chat_tools import ChatRoutes
from cordis_harness.api.mcp.routes import McpRoutes
from cordis_harness.api.mcp.streams import Notices
from cordis_harness.api.mcp.tool_calls import ToolCalls
from cordis_harness.api.openapi import OpenApiRoutes
from cordis_harness.app.gateway import Gateway
from cordis_harness.toolset.toolset import Toolset


def install(gateway: Gateway) -> None:
    toolset, events = Toolset(gateway.catalog), gateway.events
    notices = Notices(toolset, events, gateway.front, gateway.stopping)
    McpRoutes(toolset, events, ToolCalls(toolset, events), notices).add_to(gateway.router)
    ChatRoutes(toolset, events).add_to(gateway.router)
    OpenApiRoutes(toolset).add_to(gateway.router)
