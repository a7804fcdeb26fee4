"""Reads a server's list to its end."""

from typing import Any

from cordis_harness.backends.mcp.link import Link
from cordis_harness.backends.mcp.messages import Message
from cordis_harness.core.call import Call
from cordis_protocol.findings import ConfigError

_MAX_PAGES = 1000
_MAX_TTL_S = 3600


async def whole_list(
    link: Link,
    method: str,
    key: str,
    max_bytes: int,
    call: Call | None = None,
    meta: Message | None = None,
) -> tuple[list[Any], float]:
    """The items of every page, and for how many seconds the server says that they hold."""
    items: list[Any] = []
    first: Message = {"_meta": meta} if meta else {}
    params = first
    cursors: list[Any] = [None]
    total_size, ttl_s = 0, float(_MAX_TTL_S)
    for _ in range(_MAX_PAGES):
        page, size = await link.request(method, params, None, call)
        total_size += size
        listed, cursor, ttl_ms = page.get(key), page.get("nextCursor"), page.get("ttlMs")
        if not isinstance(listed, list):
            raise ConfigError(f"its answer to {method} has no list of `{key}`")
        if total_size > max_bytes:
            raise ConfigError(f"its list of {key} is over {max_bytes} bytes")
        ttl_s = min(ttl_s, ttl_ms / 1000 if isinstance(ttl_ms, int | float) else 0)
        if listed and listed == items[: len(listed)]:  # it has begun again
            return items, ttl_s
        items += listed
        # Only the modern era says that an empty cursor is a real one.
        if cursor in cursors or (cursor == "" and not (await link.connect()).is_modern):
            return items, ttl_s
        cursors.append(cursor)
        params = first | {"cursor": cursor}
    raise ConfigError(f"its list of {key} has more than {_MAX_PAGES} pages")
