"""A gateway's life as a process: start, serve, reload on SIGHUP, drain on SIGTERM."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Mapping

from cordis_harness.app.assemble import assemble
from cordis_harness.app.draft import Draft
from cordis_harness.app.gateway import Commit, Gateway
from cordis_harness.config.harness import Config
from cordis_harness.core.principal import Caller
from cordis_protocol.findings import ConfigError
from cordis_runtime import serving
from cordis_runtime.http import BodyLimits, url_of
from cordis_runtime.logs import start_logging

log = logging.getLogger("cordis.gateway")

_SIGNAL = Caller("SIGHUP", admin=True)


async def serve(config: Config, environ: Mapping[str, str]) -> None:
    settings = config.settings.server
    hangup = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
    host, port = serving.claim_address(settings.host, settings.port)  # before anything is written
    gateway = assemble(config, environ, start_logging(config.settings.log.level))
    serving.stop_on_signals(gateway.stopping)
    tls = (settings.tls_cert, settings.tls_key) if settings.tls_cert and settings.tls_key else None
    server = serving.Server(
        gateway.front.handle, host, port, BodyLimits(settings.max_body_bytes), tls
    )
    gateway.front.in_flight = server.active
    gateway.url = url_of(server.host, server.port, "https" if tls else "http")
    gateway.preparers.append(lambda draft: _prepare_limits(draft, gateway, server))

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(gateway.catalog.close)  # last: a lifespan may still make a call
        for lifespan in gateway.lifespans:
            await stack.enter_async_context(lifespan())
        await gateway.start()
        starting = asyncio.create_task(gateway.catalog.settled(None))
        gateway.readiness.append(lambda: None if starting.done() else "plugins are starting")
        for chore in (_reload_on(hangup, gateway), _drop_expired_results(gateway)):
            stack.callback(asyncio.create_task(chore).cancel)
        log.info("listening on %s", gateway.url, extra={"fields": {"url": gateway.url}})
        await server.serve(
            gateway.stopping, lambda: gateway.config.settings.server.shutdown_grace_s
        )
    log.info("stopped")


def _prepare_limits(draft: Draft, gateway: Gateway, server: serving.Server) -> Commit:
    settings = draft.config.settings

    def commit() -> None:
        gateway.front.max_in_flight = settings.server.max_requests_in_flight
        server.limits.max_bytes_in_flight = settings.server.max_bytes_in_flight
        logging.getLogger("cordis").setLevel(settings.log.level.upper())

    return commit


async def _reload_on(hangup: asyncio.Event, gateway: Gateway) -> None:
    while await hangup.wait():
        hangup.clear()
        try:
            await gateway.reload(_SIGNAL)
        except ConfigError:
            pass  # it has been logged, and the last good configuration serves
        except Exception:
            log.exception("the reload failed unexpectedly")


async def _drop_expired_results(gateway: Gateway) -> None:
    while True:
        await asyncio.sleep(1)
        gateway.catalog.builder.cache.drop_expired(time.monotonic())
