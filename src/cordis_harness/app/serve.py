"""A gateway's life as a process: start, serve, reload on SIGHUP, drain on SIGTERM."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Mapping

from cordis_harness.app.gateway import Gateway
from cordis_harness.config.harness import Config
from cordis_harness.core.principal import Caller
from cordis_protocol.findings import ConfigError
from cordis_runtime import ports, serving, tasks
from cordis_runtime.http import is_loopback, url_of
from cordis_runtime.logs import start_logging

log = logging.getLogger("cordis.gateway")

_SIGNAL = Caller("SIGHUP", admin=True)


async def serve(config: Config, environ: Mapping[str, str]) -> None:
    settings = config.settings.server
    hangup = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
    host, port = settings.host, settings.port
    ports.check_address(host, port)  # before anything is written
    gateway = Gateway(config, environ, start_logging(config.settings.log.level))
    serving.stop_on_signals(gateway.stopping)
    tls = (settings.tls_cert, settings.tls_key) if settings.tls_cert and settings.tls_key else None
    server = serving.Server(gateway.front.handle, host, port, gateway.admission.budget, tls)
    gateway.front.in_flight = server.active
    url = url_of(server.host, server.port, "https" if tls else "http")
    gateway.broker.local_url = url if is_loopback(server.host) else None

    async def reload_on_hangup() -> None:
        while await hangup.wait():
            hangup.clear()
            with contextlib.suppress(ConfigError):  # it has been logged
                await gateway.reloader.reload(_SIGNAL)

    async with gateway.running(), tasks.supervising(reload_on_hangup):
        log.info("listening on %s", url, extra={"fields": {"url": url}})
        await server.serve(
            gateway.stopping,
            lambda: gateway.reloader.config.settings.server.shutdown_grace_s,
            gateway.dispatcher.cut_off,
        )
    log.info("stopped")
