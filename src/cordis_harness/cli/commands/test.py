"""`cordis test`."""

import contextlib
import os
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from cordis_harness.cli.arguments import ContextOption, ParamsOption, context_of, json_object
from cordis_harness.cli.commands.dev import CommandOption, words_of
from cordis_harness.cli.common import DEFAULT_CONFIG
from cordis_harness.cli.remote import Remote
from cordis_harness.cli.tester import report
from cordis_harness.cli.tester.checks import Result
from cordis_harness.cli.tester.launch import require_runnable
from cordis_harness.cli.tester.run import results_of
from cordis_harness.cli.tester.subject import Options
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.processes.environment import inheritable
from cordis_protocol.findings import ConfigError, Finding, read_file


def test(
    directory: Annotated[
        Path | None, typer.Argument(help="The plugin's directory. Default: this one.")
    ] = None,
    plugin_dir: Annotated[Path | None, typer.Option(help="The same, as an option.")] = None,
    url: Annotated[str | None, typer.Option(help="Test a plugin that is running.")] = None,
    command: CommandOption = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Let the plugin have this secret variable."),
    ] = None,
    allow_writes: Annotated[
        bool,
        typer.Option("--allow-writes", help="With --url, call methods that are not idempotent."),
    ] = False,
    ca_cert: Annotated[Path | None, typer.Option(help="The authority of an https plugin.")] = None,
    context: ContextOption = None,
    gateway: Annotated[
        str | None, typer.Option(metavar="URL", help="Check that this gateway lists the plugin.")
    ] = None,
    method: Annotated[str | None, typer.Option(help="Test just this method.")] = None,
    params: ParamsOption = None,
    only: Annotated[str, typer.Option(help="Run just the checks whose name holds this.")] = "",
    seed: Annotated[int, typer.Option(help="Of the generated inputs.")] = Options.seed,
    count: Annotated[int, typer.Option(min=0, help="Generated inputs a method.")] = Options.count,
    timeout_ms: Annotated[
        int | None, typer.Option(min=1, help="For each call. Default: the contract's.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the calls and the plugin's output.")
    ] = False,
) -> None:
    """Test a plugin against its contract. Exits 1 if a check fails."""
    directory = directory or plugin_dir or (None if url else Path())
    if url and (command or env):
        raise ConfigError("--command and --env are for a plugin that the tester starts, not --url")
    if directory and not (url and directory.is_dir()):
        require_runnable(directory, words_of(command))
    options = Options(
        directory=directory,
        url=url and _checked_url(url),
        command=words_of(command),
        environment=_environment(env or []),
        secret=os.environ.get("CORDIS_JWT_SECRET") if url else None,
        ca_cert=read_file(ca_cert) if ca_cert else None,
        context=context_of(context),
        allow_writes=allow_writes,
        method=method,
        params=json_object(params) if params else None,
        only=only,
        seed=seed,
        count=count,
        timeout_ms=timeout_ms,
    )
    shown_url = "URL" if url and ("@" in url or "?" in url) else url  # it may hold a secret
    again = _command_line(
        plugin_dir=directory,
        url=shown_url,
        command=command,
        env=env,
        allow_writes=allow_writes,
        ca_cert=ca_cert,
        context=context,
        gateway=gateway,
        seed=seed or None,
        count=None if count == Options.count else count,
        timeout_ms=timeout_ms,
    )
    listing = partial(_capabilities, Remote(gateway, DEFAULT_CONFIG)) if gateway else None
    results: list[Result] = []
    with contextlib.closing(results_of(options, listing)) as running:
        for result in running:
            if result.verdict in ("FAIL", "WARN") and not url:
                result.detail += _note_on_withheld(result, options.environment or {})
            is_repeat = result.verdict == "SKIP" and any(r.detail == result.detail for r in results)
            results.append(result)
            typer.echo(report.headline(result))
            if not is_repeat:
                for line in report.details(result, again, verbose=verbose or params is not None):
                    typer.echo(f"      {line}")
    failed = any(result.failure for result in results)
    if not (failed or any(only in result.name for result in results)):
        raise ConfigError(f"no check has {only!r} in its name")
    print(f"\n{report.summary(results)}")
    if junit:
        suite = directory.resolve().name if directory else str(shown_url)
        _write(junit, report.junit(results, suite, again))
    if failed:
        raise typer.Exit(1)


def _checked_url(url: str) -> str:
    url = url if "://" in url else f"http://{url}"
    try:
        PluginConfig(name="plugin", endpoint=url)
    except ValueError as error:
        raise ConfigError(f"--url: {error}") from None
    return url


def _environment(secret_names: list[str]) -> dict[str, str]:
    """The plugin's environment: as under the gateway, it inherits no secrets."""
    for name in set(secret_names) - os.environ.keys():
        raise ConfigError(f"--env takes the name of a variable that is set: {name.split('=')[0]}")
    return inheritable(os.environ) | {name: os.environ[name] for name in secret_names}


def _capabilities(gateway: Remote) -> list[dict[str, Any]]:
    status, listed = gateway.json("GET", "/api/v1/capabilities")
    if status != 200 or not isinstance(listed, list):
        raise ConfigError(f"the gateway answered HTTP {status}; is CORDIS_API_KEY set?")
    return listed


def _command_line(**given: object) -> list[str]:
    words = ["cordis", "test"]
    for name, values in given.items():
        for value in values if isinstance(values, list) else [values]:
            if value is not None and value is not False:
                words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return words


def _note_on_withheld(result: Result, passed_on: dict[str, str]) -> str:
    mentioned = set(re.findall(r"\w+", " ".join([result.detail, *result.log])))
    withheld = sorted(mentioned & (os.environ.keys() - passed_on.keys() - {"CORDIS_JWT_SECRET"}))
    return "".join(f"\n{name} was withheld; pass --env {name}" for name in withheld)


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise ConfigError(Finding(f"cannot be written: {error.strerror}", path)) from None
