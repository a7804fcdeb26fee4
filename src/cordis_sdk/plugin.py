"""The plugin class, and the decorators that register its methods."""

import asyncio
import contextlib
import itertools
import logging
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, overload

from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError
from cordis_runtime import serving
from cordis_sdk import declarations, handlers, server
from cordis_sdk import lifespan as lifespans
from cordis_sdk.declarations import Declared, checked_fields
from cordis_sdk.endpoints import ErrorHandler
from cordis_sdk.health import Health, HealthCheck
from cordis_sdk.methods import Methods
from cordis_sdk.sources import Source

F = TypeVar("F", bound=handlers.Function)

_registry = declarations.Registry()


def register_method(name: str) -> Callable[[F], F]:
    """Handles a method of `plugin.yaml` with `f(params)` or `f(params, ctx)`."""
    source = Source.of_caller()
    if not isinstance(name, str):
        raise source.mistake('give the name that plugin.yaml has: @register_method("stock.level")')

    def register(function: F) -> F:
        with _blaming(source, function):
            _registry.add(Declared(name, handlers.from_params(function), source))
        return function

    return register


class CordisPlugin:
    """A plugin. Its contract comes from `plugin.yaml` beside the script, or from typed methods.

    `lifespan(plugin)` is an async context manager around its life; what that yields is
    `ctx.state`. `fields` are contract fields, such as `version`, for a plugin that has no file.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        contract: str | Path | None = None,
        lifespan: lifespans.Lifespan | None = None,
        **fields: Any,
    ) -> None:
        self._source = source = Source.of_caller()
        directory = source.file.parent
        self._contract_file = directory / (contract or "plugin.yaml")
        self._names_a_file = contract is not None
        with _blaming(source, CordisPlugin):
            self._lifespan = lifespans.checked(lifespan)
            self._fields = checked_fields(
                {"name": name or directory.name.replace(" ", "-"), **fields}
            )
        self._typed: list[Declared] = []
        self._error_handler: ErrorHandler | None = None
        self._health_check: HealthCheck | None = None
        _registry.scripts.add(source.file)

    @overload
    def method(self, function: F, /) -> F: ...
    @overload
    def method(self, name: str | None = None, /, **fields: Any) -> Callable[[F], F]: ...
    def method(self, first: Any = None, /, **fields: Any) -> Any:
        """Registers a typed function as a method, and derives its contract, adding `fields`."""
        source = Source.of_caller()

        def register(function: F) -> F:
            with _blaming(source, function):
                handler, derived = handlers.from_typed(function)
                given = checked_fields(fields)
            name = given.get("name") or (first if isinstance(first, str) else function.__name__)
            self._typed.append(Declared(name, handler, source, derived | given))
            return function

        return register(first) if callable(first) else register

    def error_handler(self, function: F) -> F:
        """Registers `f(error_code[, ctx])`, which gives a message for the end user, or None."""
        with _blaming(Source.of_caller(), function):
            self._error_handler = handlers.with_optional_context(function)
        return function

    def health_check(self, function: F) -> F:
        """Registers `f([state])`: it gives True, False or `{"status": ..., "metrics": {...}}`."""
        with _blaming(Source.of_caller(), function):
            run = handlers.as_async(function)
            self._health_check = handlers.with_optional_argument(run, function, "state")
        return function

    def contract(self) -> Contract:
        if self._typed:
            contract = declarations.typed_contract(self._fields, self._typed)
        else:
            contract, _ = declarations.file_contract(self._contract_file)
        contract.require_fit_for_jsonrpc()
        return contract

    def methods(self) -> Methods:
        """The contract with its handlers. Raises ConfigError unless they match."""
        declared = _registry.of(self._source.file)
        if self._typed:
            mixed = "a plugin has either @register_method and plugin.yaml, or @plugin.method"
            names = {each.name for each in self._typed}
            faults = [each.source.finding(mixed) for each in declared if each.name not in names]
            faults += [self._source.finding(mixed)] if self._names_a_file else []
            declared = [each for each in declared if each.name in names]
            return declarations.matched(self.contract(), self._typed + declared, faults)
        if not (declared or self._names_a_file or self._contract_file.exists()):
            message = "the plugin has no methods; put @plugin.method on a typed function"
            raise ConfigError(self._source.finding(f"{message}, or plugin.yaml beside this file"))
        contract, unhandled = declarations.file_contract(self._contract_file)
        contract.require_fit_for_jsonrpc()
        faults = [
            self._source.finding(
                f"{key} would have no effect here; set it in {self._contract_file.name}"
            )
            for key in self._fields.keys() - {"name"}
        ]
        for name in unhandled.keys() - {each.name for each in declared}:
            # It may reuse the handlers of another plugin, whose script it has imported.
            borrowed = list(itertools.islice(_registry.named(name), 1))
            declared += borrowed
            faults += [] if borrowed else [unhandled[name]]
        return declarations.matched(contract, declared, faults)

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[tuple[Any, Health]]:
        """Runs the lifespan around the block, and gives its state and the plugin's health."""
        async with (
            lifespans.opened(self._lifespan, self) as state,
            contextlib.aclosing(Health(self._health_check, state)) as health,
        ):
            yield state, health

    def run(self, host: str | None = None, port: int | None = None) -> None:
        """Serves until SIGTERM, on CORDIS_HOST and CORDIS_PORT unless they are given here."""
        with contextlib.suppress(RuntimeError):
            asyncio.get_running_loop()
            raise Source.of_caller().mistake("in async code, write `await plugin.serve()`")
        try:
            serving.run(self._serve(host, port, None, owns_logging=True))
        except ConfigError as error:
            sys.exit(str(error))
        finally:
            server.warn_of_lingering_threads()

    async def serve(
        self, host: str | None = None, port: int | None = None, *, stop: asyncio.Event | None = None
    ) -> None:
        """As `run`, on the running loop. With `stop` it ends on that, and leaves signals alone.

        Cancelling it also stops it in good order. Raises ConfigError.
        """
        await self._serve(host, port, stop, owns_logging=not logging.getLogger().handlers)

    async def _serve(
        self, host: str | None, port: int | None, stop: asyncio.Event | None, *, owns_logging: bool
    ) -> None:
        ready = server.PluginServer(self.methods(), self._error_handler, host, port, owns_logging)
        with contextlib.nullcontext(stop) if stop else server.stopped_by_signals() as event:
            await ready.serve(self.opened(), event)


@contextlib.contextmanager
def _blaming(source: Source, function: Any) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        name = getattr(function, "__name__", type(function).__name__)
        raise source.mistake(f"{name}: {error}") from None
