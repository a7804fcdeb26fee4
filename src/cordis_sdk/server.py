"""A plugin as a process: its settings, and the order in which it starts and stops."""

import asyncio
import contextlib
import importlib.util
import logging
import os
import signal
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from cordis_protocol.findings import ConfigError
from cordis_runtime import ports, serving, spans, tasks
from cordis_runtime.http import is_loopback, url_of
from cordis_runtime.logs import LogWriter, start_logging
from cordis_sdk.context import current_context
from cordis_sdk.endpoints import Endpoints, ErrorHandler
from cordis_sdk.health import Health
from cordis_sdk.methods import Methods
from cordis_sdk.verify import TokenVerifier

log = logging.getLogger("cordis.sdk")

Opened = AbstractAsyncContextManager[tuple[Any, Health]]  # the lifespan's state, and its health

_DRAIN_S = 30
_LINGERING_S = 2
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class PluginServer:
    """Checks its settings when it is made, before a slow lifespan starts. Raises ConfigError."""

    def __init__(
        self,
        methods: Methods,
        error_handler: ErrorHandler | None,
        host: str | None,
        port: int | None,
        owns_logging: bool,
    ) -> None:
        self._methods, self._error_handler = methods, error_handler
        self._name = methods.contract.name
        given = str(os.environ.get("CORDIS_PORT", 8000) if port is None else port).strip()
        if not (given.isdecimal() and int(given) < 65536):
            raise ConfigError("CORDIS_PORT must be a number from 0 to 65535")
        self._host, self._port = host or os.environ.get("CORDIS_HOST", "127.0.0.1"), int(given)
        self._verifier = TokenVerifier(os.environ)
        allows_anyone = os.environ.get("CORDIS_ALLOW_UNVERIFIED") == "1"
        if not (self._verifier.has_key or is_loopback(self._host) or allows_anyone):
            raise ConfigError(
                f"refusing to listen on {self._host} with no key: set CORDIS_JWT_SECRET to the "
                "output of `cordis secret NAME`, or CORDIS_ALLOW_UNVERIFIED=1 to let anyone call"
            )
        self._tls = _tls_files(os.environ)
        self._registered = _registration(os.environ)
        ports.check_address(self._host, self._port)
        self._writer = _log_writer(self._name, owns_logging)

    async def serve(self, opened: Opened, stop: asyncio.Event) -> None:
        """Until `stop` is set or this is cancelled; either way, calls end before `opened` does."""
        is_open, ending = asyncio.Event(), asyncio.Event()
        life = tasks.spawn(self._live(opened, is_open, ending), expected=(Exception,))
        stopped = tasks.spawn(stop.wait())
        try:
            await asyncio.wait([life, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
            ending.set()
            if not is_open.is_set():
                life.cancel()  # a model may take minutes to load
            await asyncio.wait([life])
        if not life.cancelled():
            life.result()

    async def _live(self, opened: Opened, is_open: asyncio.Event, ending: asyncio.Event) -> None:
        async with opened as (state, health), _span_sender(self._name) as sender:
            is_open.set()
            endpoints = Endpoints(
                self._methods, health, state, self._error_handler, self._verifier, self._writer,
                sender,
            )  # fmt: skip
            server = serving.Server(endpoints, self._host, self._port, tls=self._tls)
            url = url_of(server.host, server.port, "https" if self._tls else "http")
            log.info("%s is listening on %s", self._name, url)
            draining = asyncio.Event()
            listening = tasks.spawn(server.serve(draining, lambda: _DRAIN_S), expected=(Exception,))
            listening.add_done_callback(lambda _: ending.set())
            try:
                # It leaves discovery first, so that gateways stop sending before the port closes.
                async with self._registered(self._name, server.host, server.port, os.environ):
                    await ending.wait()
            finally:
                draining.set()
                await listening


@contextlib.contextmanager
def stopped_by_signals() -> Iterator[asyncio.Event]:
    """An event that SIGTERM and SIGINT set. Afterwards they do what they did before."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in _SIGNALS if is_main}
    if before:
        serving.stop_on_signals(stop)
    try:
        yield stop
    finally:
        for number, handler in before.items():
            loop.remove_signal_handler(number)
            signal.signal(number, handler)


def warn_of_lingering_threads() -> None:
    """Python waits for them at exit, in silence and perhaps for ever."""

    def warn() -> None:
        names = [t.name for t in threading.enumerate() if t.is_alive() and not t.daemon]
        if names and not threading.main_thread().is_alive():
            log.warning(
                "the plugin has stopped, but these threads keep its process alive: %s. "
                "Close what started them at the end of CordisPlugin(lifespan=...)",
                ", ".join(names),
            )

    timer = threading.Timer(_LINGERING_S, warn)
    timer.daemon = True
    timer.start()


def _registration(environ: Mapping[str, str]) -> Callable[..., AbstractAsyncContextManager[None]]:
    if not environ.get("CORDIS_DISCOVERY"):
        return lambda *_: contextlib.nullcontext()
    if not importlib.util.find_spec("pyqwest"):
        raise ConfigError(
            "CORDIS_DISCOVERY needs a library: add pyqwest to the plugin's requirements"
        )
    from cordis_sdk.registration import registered

    return registered


@contextlib.asynccontextmanager
async def _span_sender(name: str) -> AsyncIterator[Any]:
    sender = spans.new_sender(name, os.environ)
    try:
        yield sender
    finally:
        if sender:
            await asyncio.to_thread(sender.close)


def _log_writer(name: str, owns_logging: bool) -> LogWriter:
    level = os.environ.get("CORDIS_LOG_LEVEL", "INFO").upper()
    if level not in logging.getLevelNamesMapping():
        raise ConfigError("CORDIS_LOG_LEVEL must be DEBUG, INFO, WARNING or ERROR")
    if not owns_logging:
        return LogWriter()  # for the line of each call
    writer = start_logging(level)
    writer.addFilter(lambda record: _add_ids(record, name))
    logging.getLogger("__main__").setLevel(level)
    return writer


def _tls_files(environ: Mapping[str, str]) -> tuple[Path, Path] | None:
    cert, key = environ.get("CORDIS_TLS_CERT"), environ.get("CORDIS_TLS_KEY")
    if not (cert or key):
        return None
    if not (cert and key):
        raise ConfigError("CORDIS_TLS_CERT and CORDIS_TLS_KEY go together")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise ConfigError(
            "CORDIS_TLS_CERT and CORDIS_TLS_KEY must name the PEM files of a certificate "
            f"and its unencrypted key: {error.strerror}"
        ) from None
    return Path(cert), Path(key)


def _add_ids(record: logging.LogRecord, plugin: str) -> bool:
    ids = {"plugin": plugin}
    if context := current_context.get():
        ids |= {"method": context.method, "trace_id": context.trace_id, "span_id": context.span_id}
    own = getattr(record, "fields", {})
    record.fields = ids | (own if isinstance(own, dict) else {"fields": own})
    return True
