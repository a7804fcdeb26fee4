"""Calls a plugin's methods under their contract, with no server and no gateway."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, Self

from cordis_protocol import json_codec, trace
from cordis_sdk import exact
from cordis_sdk.context import Context, current_context
from cordis_sdk.health import Health
from cordis_sdk.plugin import CordisPlugin


class PluginClient:
    """`async with` runs the plugin's lifespan. Raises ConfigError for a plugin that cannot load."""

    def __init__(self, plugin: CordisPlugin) -> None:
        self._plugin = plugin
        self._methods = plugin.methods()
        self._stack = contextlib.AsyncExitStack()
        self._health: Health | None = None
        self.state: Any = None

    async def __aenter__(self) -> Self:
        self._methods = self._plugin.methods()  # its timers belong to one event loop
        self.state, self._health = await self._stack.enter_async_context(self._plugin.opened())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._health = None
        await self._stack.aclose()

    async def call(
        self,
        method: str,
        params: dict[str, Any] | None = None,
        *,
        claims: dict[str, Any] | None = None,
        timeout_ms: float | None = None,
        on_progress: Callable[[dict[str, Any]], None] | None = None,
        idempotency_key: str | None = None,
    ) -> Any:
        """The result as a caller gets it. Raises CordisError, caused by the crash if it was one."""
        self._opened()
        found = self._methods.find(method)
        context = Context(
            method,
            trace.new_trace_id(),
            trace.new_span_id(),
            claims or {},
            None if timeout_ms is None else time.monotonic() + timeout_ms / 1000,
            state=self.state,
            listener=on_progress,
            _received={"idempotency-key": idempotency_key},
        )
        sent, has_long_numbers = exact.decode(exact.encode(params or {}))
        token = current_context.set(context)
        try:
            return json_codec.decode(
                await self._methods.run(found, sent, context, has_long_numbers)
            )
        finally:
            current_context.reset(token)

    async def health(self) -> dict[str, Any]:
        """What `/health` would answer."""
        return await self._opened().report()

    def _opened(self) -> Health:
        if self._health is None:
            raise RuntimeError("write `async with PluginClient(plugin) as client:`")
        return self._health
