"""Sends checkpoints to a plugin, which keeps them where this machine cannot change them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable

import msgspec

from cordis_harness.audit.upkeep import Upkeep
from cordis_harness.audit.writer import Writer
from cordis_harness.config.governance import AnchorSettings
from cordis_harness.core.call import Call, CallRequest, Name
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.core.target import Dispatch
from cordis_runtime import tasks

log = logging.getLogger("cordis.audit")

_LOOK_EVERY_S = 0.25
_RETRY_S = 30
_AT_SHUTDOWN_S = 3


class Anchorer:
    """No call ever waits for it."""

    def __init__(
        self,
        writer: Writer,
        upkeep: Upkeep,
        dispatch: Dispatch,
        settings: Callable[[], AnchorSettings | None],
    ) -> None:
        self._writer = writer
        self._upkeep = upkeep
        self._dispatch = dispatch
        self._settings = settings
        self._anchored_seq = 0

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self._writer.end.seq > 1:  # the last gateway may have died before it anchored
            self._anchored_seq = -1
        try:
            async with tasks.supervising(self._repeat):
                yield
        finally:
            if settings := self._wanted():
                await self._send(settings, _AT_SHUTDOWN_S)

    def _wanted(self) -> AnchorSettings | None:
        return self._settings() if self._writer.latest_news > self._anchored_seq else None

    async def _repeat(self) -> None:
        tried_at, failed = time.monotonic(), True
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            if settings := self._wanted():
                wait_s = min(settings.interval_s, _RETRY_S) if failed else settings.interval_s
                if time.monotonic() - tried_at >= wait_s:
                    failed = not await self._send(settings, float("inf"))
                    tried_at = time.monotonic()

    async def _send(self, settings: AnchorSettings, timeout_s: float) -> bool:
        checkpoint = self._writer.checkpoint("anchor")
        try:
            await asyncio.shield(self._upkeep.sync())  # never vouch for what a crash could undo
            now = time.monotonic()
            name = Name("method", settings.plugin, settings.method)
            params = msgspec.to_builtins(checkpoint)
            request = CallRequest(name, params, GATEWAY.principal({}), intent_trace=("audit",))
            reply = (await self._dispatch.call(Call(request, GATEWAY, now, now + timeout_s))).result
            if isinstance(reply, Failure):
                raise reply
            if reply.fallback and reply.fallback["strategy"] != "plugin":
                raise Failure("unavailable", "a fallback answered in the ledger's place")
        except (Failure, OSError) as error:
            log.warning("the audit log could not be anchored: %s", error)
            return False
        self._anchored_seq = checkpoint.seq
        log.info("the audit log is anchored up to record %d", checkpoint.seq)
        return True
