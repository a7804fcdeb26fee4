"""Asks each instance whether it is a plugin, and under which name."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Set
from functools import partial

from cordis_harness.backends.http import HttpClient, UnreachableError
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.plugin import PLUGIN_NAME
from cordis_harness.core.failure import Blame, Failure
from cordis_harness.discovery.listing import Instance
from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError
from cordis_runtime.tasks import supervise

log = logging.getLogger("cordis.discovery")

_TIMEOUT_S = 5
_MAX_DESCRIPTION = 16 << 20
MAX_CONCURRENT = 64
_STARTING_S, _WHILE_STARTING_S, _WHILE_DOWN_S = 60, 0.5, 30
_FIRST_WAIT_S, _MAX_WAIT_S = 1.0, 600


class NotUpYet(Exception):
    """Nothing listens, or the answer is that of a program that is still starting."""


async def described(source: PluginSource, url: str) -> Contract | None:
    """The contract at `url`, or None for no plugin. Raises ConfigError or NotUpYet."""
    client = HttpClient(source, url, _MAX_DESCRIPTION)
    for version in ("auto", "2"):
        client.connect(version)
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                reply = await client.send("GET", client.url_for("/describe"))
        except TimeoutError:
            raise NotUpYet("it does not answer in time") from None
        except UnreachableError as error:
            raise NotUpYet(error.cause) from None
        except Failure as failure:
            if failure.blame is Blame.NOBODY:
                raise NotUpYet(failure.message) from None
            if failure.blame is Blame.TRANSPORT:
                continue  # it may speak only HTTP/2
            return None
        if reply.status == 503:
            raise NotUpYet("it answers HTTP 503")
        description = reply.json_object() if reply.status == 200 else {}
        if not description.keys() & {"input_schema", "output_schema", "methods"}:
            return None
        contract = Contract.from_description(description)
        if description.get("protocol") == "jsonrpc":
            contract.require_fit_for_jsonrpc()
        if source.is_discovered and not PLUGIN_NAME.fullmatch(contract.name):
            raise ConfigError("a plugin's name takes letters, digits, '.', '_' and '-'")
        return contract
    return None


class Probes:
    """Probes instances with `ask`, which gives the name of the plugin there, with backoff."""

    def __init__(
        self,
        ask: Callable[[str], Awaitable[str | None]],
        on_found: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.names: dict[Instance, str] = {}
        self.plugin_services: set[str] = set()
        self._ask = ask
        self._on_found = on_found
        self._clock = clock
        self._asking: dict[Instance, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(MAX_CONCURRENT)

    def track(self, instances: Set[Instance]) -> None:
        self.names = {i: name for i, name in self.names.items() if i in instances}
        for instance in self._asking.keys() - (instances - self.names.keys()):
            self._asking.pop(instance).cancel()
        for instance in instances - self.names.keys() - self._asking.keys():
            self._asking[instance] = supervise(partial(self._identify, instance))

    async def _identify(self, instance: Instance) -> None:
        fields = {"fields": {"service": instance.service, "replica": instance.address}}
        started, wait, reported = self._clock(), _FIRST_WAIT_S, None
        while True:
            try:
                if name := await self._probe(instance):
                    break
                log.debug("this instance is not a plugin", extra=fields)
            except NotUpYet as error:
                if self._clock() - started < _STARTING_S:
                    await asyncio.sleep(_WHILE_STARTING_S)
                    continue
                wait = min(wait, _WHILE_DOWN_S)
                if str(error) != reported:
                    reported = str(error)
                    log.info("/describe cannot be fetched: %s", error, extra=fields)
            except ConfigError as error:
                if str(error) != reported:
                    reported = str(error)
                    log.warning("/describe is not a valid contract: %s", error, extra=fields)
            await asyncio.sleep(wait)
            wait = min(wait * 3, _MAX_WAIT_S)
        del self._asking[instance]
        self.names[instance] = name
        self.plugin_services.add(instance.service)
        self._on_found()

    async def _probe(self, instance: Instance) -> str | None:
        """Probes an instance. A known plugin's never waits behind unknown services that hang."""
        is_known = instance.service in self.plugin_services
        async with contextlib.nullcontext() if is_known else self._slots:
            return await self._ask(instance.address)
