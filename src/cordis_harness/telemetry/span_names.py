"""Names a call's span as OpenTelemetry's conventions for MCP and generative AI do."""

from cordis_harness.catalog.targets import PluginTarget
from cordis_harness.core.call import CallRequest
from cordis_harness.core.target import Target
from cordis_protocol import mcp_features
from cordis_runtime.call_record import qualified_name

_OPERATION = "gen_ai.operation.name"


def span_name(target: Target, request: CallRequest) -> tuple[str, dict[str, str]]:
    """The name, and the attributes that go with it."""
    name = qualified_name(target.plugin, target.method.name)
    if target.kind == "feature":
        method = target.method.name.removeprefix(mcp_features.PREFIX)
        return method, {"mcp.method.name": method}
    if request.intent_trace == ("mcp",):
        # The name of an unknown target is the caller's own text.
        return _mcp_call(name if target.kind == "unknown" else request.name.text or name)
    if target.kind == "pipeline":
        attributes = {_OPERATION: "invoke_workflow", "gen_ai.workflow.name": name}
        return f"invoke_workflow {name}", attributes
    is_mcp = isinstance(target, PluginTarget) and target.owner.source.config.protocol == "mcp"
    if is_mcp and not request.is_root:
        return _mcp_call(target.method.name)
    return f"execute_tool {name}", _tool(name)


def _mcp_call(tool: str) -> tuple[str, dict[str, str]]:
    return f"tools/call {tool}", _tool(tool) | {"mcp.method.name": "tools/call"}


def _tool(name: str) -> dict[str, str]:
    return {_OPERATION: "execute_tool", "gen_ai.tool.name": name}
