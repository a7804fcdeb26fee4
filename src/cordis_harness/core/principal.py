"""Who a call is for, and what its caller may reach."""

import fnmatch
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from cordis_protocol import json_codec

Identity = tuple[str, str | bytes | None]  # the caller, and the user


class Principal(msgspec.Struct, frozen=True):
    """A caller together with the user that it speaks for, if any."""

    caller: str
    user: Any = None  # `context.user_id`, on the caller's word
    claims: dict[str, Any] = {}  # of the caller's own token, verified

    @property
    def identity(self) -> Identity:
        """What its state is kept under. A user id that is no string is JSON, so 1 is not "1"."""
        user = self.user
        if user is None or type(user) is str:
            return self.caller, user
        return self.caller, json_codec.encode_sorted(user)


class Caller:
    """The holder of a key or token. `allow` has patterns of plugins, methods and pipelines."""

    max_result_chars: int | None = None

    def __init__(
        self,
        name: str,
        allow: Iterable[str] = ("*",),
        *,
        admin: bool = False,
        claims: dict[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.admin = admin
        self._itself = Principal(name, None, claims or {})
        self.allow = tuple(allow)
        self.unrestricted = "*" in self.allow
        # Apart, or `*-read`, meant for plugins, would also open `admin/delete-read`.
        self._plugins = _any_of(pattern for pattern in self.allow if "/" not in pattern)
        self._methods = _any_of(pattern for pattern in self.allow if "/" in pattern)

    def principal(self, context: dict[str, Any]) -> Principal:
        user = context.get("user_id")
        return self._itself if user is None else Principal(self.name, user, self._itself.claims)

    def may(self, plugin: str, method: str | None = None) -> bool:
        if self.unrestricted or self._plugins.match(plugin):
            return True
        return method is not None and bool(self._methods.match(f"{plugin}/{method}"))


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


GATEWAY = Caller("gateway")  # for calls that the gateway makes for itself
LOCAL = Caller("local")  # someone on this machine, with no key
