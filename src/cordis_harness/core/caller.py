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
        self._matches = re.compile("|".join(map(fnmatch.translate, self.allow)) or "(?!)").match

    def may(self, plugin: str, method: str | None = None) -> bool:
        if self.unrestricted or self._matches(plugin):
            return True
        return method is not None and bool(self._matches(f"{plugin}/{method}"))


GATEWAY = Caller("gateway")  # for calls that the gateway makes for itself
