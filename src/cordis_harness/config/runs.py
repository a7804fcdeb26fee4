"""Settings for stored runs."""

from cordis_harness.config.policy import Count
from cordis_protocol.contract import Milliseconds, Settings, duration_seconds


class NotifySettings(Settings, frozen=True, kw_only=True):
    plugin: str
    """The plugin that is told of each run that waits for approval."""
    method: str | None = None
    """Its method, if it has several."""


class RunSettings(Settings, frozen=True, kw_only=True):
    retention: str = "24h"
    """How long a run, its answer and its idempotency key are kept after it has ended."""
    approval_timeout: str = "24h"
    """How long a run waits for approval before it fails."""
    notify: NotifySettings | None = None
    """A method to call when a run begins to wait."""
    task_after_ms: Milliseconds = 2000
    """An MCP call that takes longer becomes a task, if its client has declared that extension."""
    max_unfinished: Count = 4000
    """How many runs may be running or waiting, over all gateways."""
    max_unfinished_per_principal: Count = 1000
    """The same, for one key or one signed-in user."""
    max_bytes: Count = 8 * 2**30
    """New runs are refused while the stored ones take this much. Each counts 1 KiB or more."""
    max_bytes_per_principal: Count = 2 * 2**30
    """The same, for one key or one signed-in user."""

    def __post_init__(self) -> None:
        if not (self.retention_s and self.approval_timeout_s):
            raise ValueError("`retention` and `approval_timeout` must be longer than 0")

    @property
    def retention_s(self) -> float:
        return duration_seconds(self.retention)

    @property
    def approval_timeout_s(self) -> float:
        return duration_seconds(self.approval_timeout)


def approval_of(setting: bool | str | None, is_read: bool) -> bool | str:
    """An `approval` setting as it applies to one target."""
    return not is_read if setting == "writes" else False if setting is None else setting
