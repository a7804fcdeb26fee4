"""Settings for logs and traces."""

from typing import Literal

from cordis_protocol.contract import Settings


class LogSettings(Settings, frozen=True, kw_only=True):
    level: Literal["debug", "info", "warning", "error"] = "info"


class TracingSettings(Settings, frozen=True, kw_only=True):
    pass
