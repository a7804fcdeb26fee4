"""The links of one MCP backend, and whose each is."""

import contextlib
from collections.abc import AsyncIterator, Callable

from cordis_harness.backends.mcp.link import Link
from cordis_harness.core.principal import Principal


class Sessions:
    def __init__(self, new_link: Callable[[], Link]) -> None:
        self.first = new_link()

    @contextlib.asynccontextmanager
    async def link_for(self, principal: Principal) -> AsyncIterator[Link]:
        yield self.first

    async def close(self) -> None:
        await self.first.close()
