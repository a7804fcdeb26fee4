"""Discovery and scaling, wired into a gateway."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from cordis_harness.app.discovery import Discovery
from cordis_harness.app.draft import Draft
from cordis_harness.app.gateway import Gateway
from cordis_harness.catalog.autoscale import Autoscaler
from cordis_protocol.findings import Finding


def install(gateway: Gateway) -> None:
    autoscaler = Autoscaler(gateway.catalog)

    @contextlib.asynccontextmanager
    async def scaling() -> AsyncIterator[None]:
        task = asyncio.create_task(autoscaler.run())
        try:
            yield
        finally:
            task.cancel()

    gateway.catalog.builder.layers.append(autoscaler.layer)
    gateway.lifespans.append(scaling)
    gateway.reviews.append(_idle_scaling)
    Discovery(gateway).install()


def _idle_scaling(draft: Draft) -> Iterator[Finding]:
    for name, source in draft.config.plugins.items():
        plugin = source.config
        if plugin.scaling and not (plugin.path or plugin.command or plugin.image):
            message = "this has no effect: only a plugin with a `path` or an `image` is scaled"
            yield draft.config.plugin_finding(name, "scaling", message=message, is_fault=False)
