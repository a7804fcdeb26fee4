"""The audit log of a running gateway, with its parts put together."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cordis_harness.audit.anchor import Anchorer
from cordis_harness.audit.recorder import AuditRecorder
from cordis_harness.audit.upkeep import Upkeep
from cordis_harness.audit.writer import Writer
from cordis_harness.config.harness import Config
from cordis_harness.core.events import Events
from cordis_harness.core.target import Dispatch


class AuditLog:
    def __init__(
        self,
        config: Config,
        key: Ed25519PrivateKey,
        hash_user: Callable[[Any], str],
        dispatch: Dispatch,
        events: Events,
    ) -> None:
        self.directory = config.data_dir / "audit"
        writer = Writer(self.directory, key)
        recorder = self.recorder = AuditRecorder(writer, config.settings.audit, hash_user)
        recorder.subscribe(events)
        self._upkeep = Upkeep(writer, lambda: recorder.settings, recorder.write_counts)
        self._anchorer = Anchorer(writer, self._upkeep, dispatch, lambda: recorder.settings.anchor)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._upkeep.running(), self._anchorer.running():
            yield
