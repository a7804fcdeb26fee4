"""Who is calling, and what they may reach."""

import fnmatch
import re
from collections.abc import Iterable


class Caller:
    """`allow` holds patterns of plugins, `plugin/method` and pipelines."""

    def __init__(self, name: str, allow: Iterable[str] = ("*",), *, admin: bool = False) -> None:
        self.name = name
        self.admin = admin
        self.allow = tuple(allow)
        self.unrestricted = "*" in self.allow
        # Apart, or `*-read`, meant for plugins, would also open `admin/delete-read`.
        self._plugins = _any_of(pattern for pattern in self.allow if "/" not in pattern)
        self._methods = _any_of(pattern for pattern in self.allow if "/" in pattern)

    def may(self, plugin: str, method: str | None = None) -> bool:
        if self.unrestricted or self._plugins.match(plugin):
            return True
        return method is not None and bool(self._methods.match(f"{plugin}/{method}"))


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


GATEWAY = Caller("gateway")  # for calls that the gateway makes for itself
LOCAL = Caller("local")  # someone on this machine, with no key
