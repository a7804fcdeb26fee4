"""Which tools a request is shown: those that its key allows, narrowed by `include`."""

import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import parse_qsl

from cordis_harness.core.failure import Failure, wrong_type
from cordis_harness.core.principal import Caller, any_of
from cordis_harness.core.target import Target
from cordis_protocol.names import shorten

MAX_PATTERNS = 200
MAX_PATTERN_LENGTH = 400


@dataclass(frozen=True)
class Selection:
    include: tuple[str, ...] = ()  # patterns of plugins, `plugin/method` and tool names
    is_search: bool = False  # `mode=search`

    def shows(self, caller: Caller, name: str, target: Target) -> bool:
        return target.allows(caller) and (not self.include or self._includes(name, target))

    def require(self, name: str, target: Target) -> None:
        """Raises Failure for a call of a tool that `include` leaves out."""
        if self.include and not self._includes(name, target):
            raise Failure("not_found", f"There is no tool {shorten(name)!r}")

    def _includes(self, name: str, target: Target) -> bool:
        plain, with_method = self._patterns
        return bool(
            plain.match(target.plugin)
            or plain.match(name)
            or with_method.match(f"{target.plugin}/{target.method.name}")
        )

    @cached_property
    def _patterns(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        return (
            any_of(pattern for pattern in self.include if "/" not in pattern),
            any_of(pattern for pattern in self.include if "/" in pattern),
        )


EVERYTHING = Selection()


def of_query(query_string: str) -> Selection:
    """From a URL's `include` and `mode`. Raises Failure."""
    if not query_string:
        return EVERYTHING
    pairs = parse_qsl(query_string, keep_blank_values=True)
    mode = dict(pairs).get("mode", "list")
    if mode not in ("list", "search"):
        raise wrong_type("mode", "search or list")
    given = [value for key, value in pairs if key == "include"]
    patterns = tuple(filter(None, map(str.strip, ",".join(given).split(","))))
    if given and not patterns:  # as from an unset variable; it must not come to mean "all"
        raise wrong_type("include", "one or more patterns, such as github/issues*")
    if len(patterns) > MAX_PATTERNS or any(len(one) > MAX_PATTERN_LENGTH for one in patterns):
        limit = f"at most {MAX_PATTERNS} patterns of up to {MAX_PATTERN_LENGTH} characters"
        raise wrong_type("include", limit)
    return Selection(patterns, mode == "search")
