"""Settings for what models see: one method's curation, and tool search."""

import re
from typing import Any

from cordis_harness.config.policy import Policy
from cordis_protocol.contract import Settings

SEARCH_TOOL, CALL_TOOL = "search_tools", "call_tool"
_TOOL_NAME = re.compile(r"(?!.*___)[A-Za-z][A-Za-z0-9_-]{0,63}")


class MethodSettings(Policy, frozen=True, kw_only=True):
    """One entry under `methods`. PATCH can change its policy, and nothing that is added here."""

    require: str | None = None
    """An expression that must be true of each call, as well as the plugin's own."""
    approval: bool | str | None = None
    """In place of the plugin's: `true`, `false`, `writes` or an expression."""
    tool_name: str | None = None
    """The name that models see. Access, metrics and the audit log keep `plugin/method`."""
    description: str | None = None
    """What models read in place of the contract's description."""
    hide: tuple[str, ...] = ()
    """Optional params that models are not shown."""
    fixed: dict[str, Any] = {}
    """Params that the gateway sets on every call, as literals or expressions. No caller can."""

    def __post_init__(self) -> None:
        if self.tool_name is not None and not _TOOL_NAME.fullmatch(self.tool_name):
            raise ValueError(
                "`tool_name` is a letter, then up to 63 letters, digits, '_' and '-', with no '___'"
            )
        if self.tool_name in (SEARCH_TOOL, CALL_TOOL):
            raise ValueError(f"the `tool_name` {self.tool_name!r} is taken by `mode=search`")


class SearchSettings(Settings, frozen=True, kw_only=True):
    model: str | None = None
    """An ONNX embedding model, to search by meaning too: a folder, or a name on Hugging Face."""
