"""Reconnects to a server with backoff, and logs each outage and recovery once."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable

from cordis_runtime.tasks import Backoff

log = logging.getLogger("cordis.cluster")


class Contact:
    """A reconnect loop. `what` names the server, and `meanwhile` says what happens without it."""

    def __init__(self, what: str, meanwhile: str) -> None:
        self.problem: str | None = None
        self.tried = asyncio.Event()  # the first attempt has succeeded or failed
        self._what = what
        self._meanwhile = meanwhile

    def made(self) -> None:
        if self.problem:
            log.info("%s is back", self._what)
        self.problem = None
        self.tried.set()

    async def keep(
        self, work: Callable[[], Awaitable[None]], on_loss: Callable[[], None] = lambda: None
    ) -> None:
        """Runs `work`, which calls `made` when it gets through, again whenever it fails."""
        backoff = Backoff(max_s=1, stable_s=1)
        while True:
            started = time.monotonic()
            try:
                await work()
            except Exception as error:
                if not self.problem:
                    unexpected = not isinstance(error, OSError)
                    message = f"{self._what} is not usable: {error}; {self._meanwhile}"
                    log.warning("%s", message, exc_info=unexpected)
                self.problem = str(error) or type(error).__name__
                self.tried.set()
                on_loss()
            await asyncio.sleep(backoff.after(time.monotonic() - started) * random.uniform(0.5, 1))
