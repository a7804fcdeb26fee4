"""The plugin class, and the decorators that register its methods."""

import asyncio
import logging
import os
import ssl
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, overload

from cordis_protocol.contract import Contract, MethodSpec
from cordis_protocol.findings import ConfigError, Finding, raise_faults
from cordis_protocol.names import did_you_mean
from cordis_runtime import serving, spans
from cordis_runtime.http import is_loopback, url_of
from cordis_runtime.logs import start_logging
from cordis_runtime.tasks import spawn
from cordis_runtime.yaml_file import read_contract
from cordis_sdk import handlers
from cordis_sdk.context import current_context
from cordis_sdk.endpoints import Endpoints, ErrorHandler
from cordis_sdk.registration import registered
from cordis_sdk.verify import TokenVerifier

F = TypeVar("F", bound=handlers.Function)

log = logging.getLogger("cordis.sdk")
_DRAIN_S = 30
_registered: dict[str, handlers.Handler] = {}


def register_method(name: str) -> Callable[[F], F]:
    """Handles a method of `plugin.yaml` with `f(params)` or `f(params, ctx)`."""

    def register(function: F) -> F:
        if name in _registered:
            raise TypeError(f"{name!r} already has a handler")
        _registered[name] = handlers.with_optional_context(function)
        return function

    return register


class CordisPlugin:
    """A plugin. Its contract comes from `plugin.yaml` beside the script, or from typed methods.

    `fields` are contract fields, such as `version`, for a plugin that has no file.
    """

    def __init__(
        self, name: str | None = None, *, contract: str | Path | None = None, **fields: Any
    ) -> None:
        script = Path(sys._getframe(1).f_globals.get("__file__", "main.py")).absolute()
        self._contract_file = script.parent / (contract or "plugin.yaml")
        self._fields = {"name": name or script.parent.name.replace(" ", "-"), **_known(fields)}
        self._typed: dict[str, handlers.Handler] = {}
        self._typed_fields: list[dict[str, Any]] = []
        self._error_handler: ErrorHandler | None = None

    @overload
    def method(self, function: F, /) -> F: ...
    @overload
    def method(self, name: str | None = None, /, **fields: Any) -> Callable[[F], F]: ...
    def method(self, first: Any = None, /, **fields: Any) -> Any:
        """Registers a typed function as a method, and derives its contract, adding `fields`."""

        def register(function: F) -> F:
            handler, derived = handlers.from_typed(function)
            name = first if isinstance(first, str) else function.__name__
            method = {"name": name, **derived, **_known(fields)}
            self._typed[method["name"]] = handler
            self._typed_fields.append(method)
            return function

        return register(first) if callable(first) else register

    def error_handler(self, function: F) -> F:
        """Registers `f(error_code[, ctx])`, which gives a message for the end user, or None."""
        self._error_handler = handlers.with_optional_context(function)
        return function

    def contract(self) -> Contract:
        if self._typed:
            contract = Contract.from_description({**self._fields, "methods": self._typed_fields})
        else:
            contract = read_contract(self._contract_file)
        contract.require_fit_for_jsonrpc()
        return contract

    def run(self, host: str | None = None, port: int | None = None) -> None:
        """Serves until SIGTERM, on CORDIS_HOST and CORDIS_PORT unless they are given here."""
        given = str(os.environ.get("CORDIS_PORT", 8000) if port is None else port).strip()
        if not (given.isdecimal() and int(given) < 65536):
            sys.exit("CORDIS_PORT must be a number from 0 to 65535")
        host = host or os.environ.get("CORDIS_HOST", "127.0.0.1")
        try:
            serving.run(self._serve(host, int(given)))
        except ConfigError as error:
            sys.exit(str(error))

    async def _serve(self, host: str, port: int) -> None:
        contract = self.contract()
        by_name = _registered | self._typed
        _require_matching(contract, by_name)
        verifier = TokenVerifier(os.environ)
        allows_anyone = os.environ.get("CORDIS_ALLOW_UNVERIFIED") == "1"
        if not (verifier.has_key or is_loopback(host) or allows_anyone):
            raise ConfigError(
                f"refusing to listen on {host} with no key: set CORDIS_JWT_SECRET to the output of "
                "`cordis secret NAME`, or CORDIS_ALLOW_UNVERIFIED=1 to let anyone call"
            )
        level = os.environ.get("CORDIS_LOG_LEVEL", "INFO").upper()
        if level not in logging.getLevelNamesMapping():
            raise ConfigError("CORDIS_LOG_LEVEL must be DEBUG, INFO, WARNING or ERROR")
        writer = start_logging(level)
        writer.addFilter(lambda record: _add_ids(record, contract.name))
        logging.getLogger("__main__").setLevel(logging.getLogger("cordis").level)
        tls = _tls_files(os.environ)
        sender = spans.new_sender(contract.name, os.environ)
        endpoints = Endpoints(contract, by_name, self._error_handler, verifier, writer, sender)
        server = serving.Server(endpoints, host, port, tls=tls)
        stop = asyncio.Event()
        serving.stop_on_signals(stop)
        url = url_of(server.host, server.port, "https" if tls else "http")
        log.info("%s is listening on %s", contract.name, url)
        draining = asyncio.Event()
        serving_task = spawn(server.serve(draining, lambda: _DRAIN_S), expected=(Exception,))
        serving_task.add_done_callback(lambda _: stop.set())
        # It leaves discovery first, so that gateways stop sending before the port closes.
        async with registered(contract.name, server.host, server.port, os.environ):
            await stop.wait()
        draining.set()
        await serving_task
        if sender:
            await asyncio.to_thread(sender.close)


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


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    for key in fields.keys() - set(MethodSpec.__struct_fields__):
        raise TypeError(
            f"{key!r} is not a contract field{did_you_mean(key, MethodSpec.__struct_fields__)}"
        )
    return fields


def _require_matching(contract: Contract, by_name: dict[str, handlers.Handler]) -> None:
    declared = contract.methods.keys()
    undeclared = [
        f"the handler of {name!r} is not in the contract{did_you_mean(name, declared)}"
        for name in by_name.keys() - declared
    ]
    unhandled = [
        f"{name!r} has no handler; add @register_method({name!r})"
        for name in declared - by_name.keys()
    ]
    raise_faults(map(Finding, undeclared + unhandled))


def _add_ids(record: logging.LogRecord, plugin: str) -> bool:
    ids = {"plugin": plugin}
    if context := current_context.get():
        ids |= {"method": context.method, "trace_id": context.trace_id, "span_id": context.span_id}
    own = getattr(record, "fields", {})
    record.fields = ids | (own if isinstance(own, dict) else {"fields": own})
    return True
