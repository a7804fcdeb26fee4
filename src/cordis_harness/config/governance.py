"""Settings for access, the audit log and what plugins must declare."""

from typing import Annotated

from msgspec import Meta

from cordis_protocol.contract import Settings


class ApiKey(Settings, frozen=True, kw_only=True):
    name: str
    key: Annotated[str, Meta(min_length=1)]
    allow: tuple[str, ...] = ("*",)
    admin: bool = False


class AuthSettings(Settings, frozen=True, kw_only=True):
    keys: tuple[ApiKey, ...] = ()


class AuditSettings(Settings, frozen=True, kw_only=True):
    pass


class GovernanceSettings(Settings, frozen=True, kw_only=True):
    pass
