"""Announces a running plugin to a discovery service."""

import contextlib
from collections.abc import AsyncIterator, Mapping


@contextlib.asynccontextmanager
async def registered(
    name: str, host: str, port: int, environ: Mapping[str, str]
) -> AsyncIterator[None]:
    """Not built yet."""
    yield
