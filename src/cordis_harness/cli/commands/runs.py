"""`cordis runs`."""

import contextlib
import enum
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from cordis_client import GatewayError, Run
from cordis_harness.cli.answers import await_run, print_answer
from cordis_harness.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    new_app,
    print_json,
    print_lines,
    print_table,
    printable_json,
)
from cordis_harness.cli.remote import Remote, UrlOption
from cordis_protocol.findings import ConfigError
from cordis_runtime.logs import printable

app = new_app("List, show, approve, reject or cancel stored runs.")

RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.")]
_FIELDS = ("id", "status", "target", "caller", "trace_id", "created_at", "ended_at", "expires_at")


class Status(enum.StrEnum):
    running = "running"
    waiting = "waiting"
    succeeded = "succeeded"
    failed = "failed"
    cancelled = "cancelled"


@app.command("list")
def list_runs(
    status: Annotated[Status | None, typer.Option(help="Only those with this status.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=500)] = 50,
    before: Annotated[str | None, typer.Option(help="Only those older than this run.")] = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """List the runs that this key may see, newest first."""
    with _explaining():
        runs = Remote(url, config).client.list_runs(
            status.value if status else None, limit=limit, before=before
        )
    listed = [run.body["run"] for run in runs]
    if as_json:
        print_json(listed)
        return
    columns = ("id", "status", "target", "caller", "created_at")
    heads = [name.removesuffix("_at").upper() for name in columns]
    print_table(heads, ([run[name] for name in columns] for run in listed))
    if len(runs) == limit:
        print_lines(f"For any older ones, add --before {runs[-1].id}", to_stderr=True)


@app.command()
def show(
    run_id: RunId,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until it has ended.")] = False,
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Describe a run on stderr, with any result on stdout. Exits 1 if it ended without one."""
    remote = Remote(url, config)
    with _explaining():
        run = remote.client.get_run(run_id)
    if wait and not run.has_ended:
        run = await_run(remote, run_id)
    if not as_json:
        _describe(run)
    if run.has_ended:
        print_answer(run.body, as_json=as_json)
    elif as_json:
        print_json(run.body)


@app.command()
def approve(
    run_id: RunId,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask on a terminal.")] = False,
    approval_id: Annotated[
        str | None,
        typer.Option(help="What `show` gave. Without a terminal, a later wait needs it."),
    ] = None,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Show the calls that a run waits for, and let exactly those run."""
    with _explaining():
        client = Remote(url, config).client
        run = client.get_run(run_id)
        if not run.approval:
            raise ConfigError(f"the run is not waiting for approval; its status is {run.status}")
        _describe(run)
        if sys.stdin.isatty() and not yes:
            typer.confirm("Approve?", abort=True, err=True)
            approval_id = approval_id or run.approval["id"]
        client.approve(run_id, approval_id=approval_id)
    print("approved")


@app.command()
def reject(
    run_id: RunId,
    reason: Annotated[str | None, typer.Option(help="What its caller is told.")] = None,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """End a waiting run without making its calls."""
    with _explaining():
        Remote(url, config).client.reject(run_id, reason=reason)
    print("rejected")


@app.command()
def cancel(run_id: RunId, url: UrlOption = None, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Stop a run. Exits 1 if it had already ended in another way."""
    with _explaining():
        run = Remote(url, config).client.cancel(run_id)
    if run.status != "cancelled":
        raise ConfigError(f"the run had already {run.status}")
    has_written = run.body["error"]["data"].get("maybe_executed")
    print("cancelled; it may have written something first" if has_written else "cancelled")


def _describe(run: Run) -> None:
    fields = run.body["run"]
    lines = [f"{name:<12}{printable(fields[name])}" for name in _FIELDS if name in fields]
    if approval := run.approval:
        lines.append(f"{'approval_id':<12}{printable(approval['id'])}")
        if approval.get("user") is not None:
            lines.append(f"{'user':<12}{printable_json(approval['user'])}")
        if approval.get("context"):
            lines.append(f"{'context':<12}{printable_json(approval['context'])}")
        for call in approval["calls"]:
            node = f"the node {call['node']}" if "node" in call else None
            lines.append(
                printable(f"waits for   {': '.join(filter(None, (node, call.get('target'))))}")
            )
            lines += [printable_json(call["params"])] if "params" in call else []
    print("\n".join(lines), file=sys.stderr)


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except GatewayError as error:
        raise ConfigError(str(error)) from None
