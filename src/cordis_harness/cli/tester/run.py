"""Runs every check of one plugin, in order."""

import asyncio
import contextlib
import logging
import re
import secrets
import time
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path

from cordis_harness.cli.tester import launch, manifest
from cordis_harness.cli.tester.checks import Check, Ended, Failed, LockedOut, Result
from cordis_harness.cli.tester.registration import Listing, registration_checks
from cordis_harness.cli.tester.requirements import requirement_checks
from cordis_harness.cli.tester.subject import Options, Subject
from cordis_harness.core.failure import Failure
from cordis_harness.processes.child import Child
from cordis_protocol.contract import Contract, Method
from cordis_protocol.findings import ConfigError
from cordis_protocol.names import did_you_mean
from cordis_runtime.ports import free_port
from cordis_runtime.yaml_file import read_contract

_LOG_DELAY_S = 0.08  # a plugin may write its log after it has answered
_CRASH = re.compile(r'^  File (".*", line \d+).*\n(?:    .*\n)*([\w.]+)', re.MULTILINE)


def results_of(options: Options, listing: Listing | None = None) -> Generator[Result, None, None]:
    """Runs the checks. Raises ConfigError for bad options. Closing it stops a started plugin."""
    with asyncio.Runner() as runner, contextlib.closing(_Run(options, runner, listing)) as run:
        yield from run.results()


class _Run:
    def __init__(self, options: Options, runner: asyncio.Runner, listing: Listing | None) -> None:
        self._options = options
        self._runner = runner
        self._listing = listing
        self._child: Child | None = None
        self._declared: Contract | None = None
        self._port = free_port()
        self._subject = Subject(
            options,
            runner,
            options.url or f"http://127.0.0.1:{self._port}",
            options.secret or secrets.token_hex(32),
        )
        self._causes: dict[str, str] = {}  # with the first check that failed of each
        self._output = launch.Output()
        self._log = logging.getLogger("cordis.plugin")
        self._log.setLevel(logging.DEBUG)
        self._log.addHandler(self._output)

    def results(self) -> Iterator[Result]:
        for check in self._checks():
            if not (check.vital or self._options.only in check.name):
                continue
            result = self._result_of(check)
            failure = result.failure
            is_gone = failure and not (check.vital or failure.answered or self._answers())
            if is_gone:
                result.detail += "\nThe plugin no longer answers, so no more checks are run"
            yield result if is_gone else self._once_for_its_cause(result)
            if is_gone or isinstance(failure, LockedOut) or (failure and check.vital):
                return

    def close(self) -> None:
        if self._child:
            self._runner.run(self._child.stop())
        self._log.removeHandler(self._output)

    def _checks(self) -> Iterator[Check]:
        options, subject = self._options, self._subject
        if path := options.directory:
            directory = path.parent if path.is_file() else path
            if (file := directory / "plugin.yaml").exists():
                yield Check("plugin.yaml is valid", partial(self._read, file), vital=True)
            yield from requirement_checks(directory)
            if not options.url:
                yield Check("the plugin starts", partial(self._start, path), vital=True)
        registration = registration_checks(subject, self._declared, self._listing)
        yield from (check for check in registration if check.vital or options.params is None)

        # Imported late: they are slow to load, and of no use for a plugin that is not up.
        from cordis_harness.cli.tester.calls import MethodChecks
        from cordis_harness.cli.tester.wire import WireChecks

        methods = self._chosen_methods()
        if options.params is not None:
            if len(methods) > 1:
                raise ConfigError("the plugin has several methods, so --params needs --method")
            yield MethodChecks(subject, methods[0]).one(options.params)
            return
        yield from manifest.contract_checks(methods)
        for method in methods:
            yield from MethodChecks(subject, method).all()
        yield from WireChecks(subject, methods).all()

    def _chosen_methods(self) -> list[Method]:
        known, name = self._subject.contract.methods, self._options.method
        if name and name not in known:
            raise ConfigError(f"the plugin has no method {name!r}{did_you_mean(name, known)}")
        return [known[name]] if name else list(known.values())

    def _read(self, file: Path) -> None:
        self._declared = read_contract(file)

    def _start(self, path: Path) -> None:
        options = self._options
        environment = {**(options.environment or {}), "CORDIS_JWT_SECRET": self._subject.secret}
        self._child = self._runner.run(
            launch.start(path, options.command, environment, "127.0.0.1", self._port)
        )
        self._runner.run(launch.until_listening(self._child, self._port))

    def _result_of(self, check: Check) -> Result:
        self._output.lines.clear()
        self._subject.exchange = ""
        started = time.monotonic()
        try:
            result = Result(check.name, "PASS", check.run() or "")
        except (Ended, Failure, ConfigError) as error:
            answered = not isinstance(error, Failure)
            ended = error if isinstance(error, Ended) else Failed(str(error), answered=answered)
            result = Result(check.name, ended.verdict, str(ended))
            result.failure = ended if isinstance(ended, Failed) else None
        result.seconds = time.monotonic() - started
        if result.failure and self._child:
            self._runner.run(asyncio.sleep(_LOG_DELAY_S))
        result.exchange, result.log = self._subject.exchange, list(self._output.lines)
        return result

    def _once_for_its_cause(self, result: Result) -> Result:
        failure = result.failure
        cause = failure and (failure.cause or _crash_site(result.log))
        if cause and (first := self._causes.setdefault(cause, result.name)) != result.name:
            return Result(result.name, "SKIP", f"It fails as {first!r} does", result.seconds)
        return result

    def _answers(self) -> bool:
        try:
            self._subject.wait(self._subject.backend.health(), 3)
        except Failure:
            return False
        return True


def _crash_site(log: list[str]) -> str | None:
    """The line and the class of the last exception in a plugin's log, if Python wrote one."""
    crashes = _CRASH.findall("\n".join(log))
    return " ".join(crashes[-1]) if crashes else None
