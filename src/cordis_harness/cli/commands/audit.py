"""`cordis audit verify` and `cordis audit query`."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cordis_harness.audit import verify as verifying
from cordis_harness.audit.checkpoints import HEAD_FILE, Checkpoint
from cordis_harness.audit.query import find_records
from cordis_harness.audit.records import STATUSES, Record
from cordis_harness.audit.segments import Advance, segments_in
from cordis_harness.auth.keys import Keys
from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, new_app, print_lines
from cordis_harness.cli.reports import Format, FormatOption, print_report
from cordis_protocol import json_codec
from cordis_protocol.contract import Settings, duration_seconds
from cordis_protocol.findings import ConfigError, Finding, raise_faults, read_file
from cordis_runtime.yaml_file import YamlFile

app = new_app("Verify or query the audit log.")

_BAR_FROM_BYTES = 16 * 1024 * 1024
_TABLE = {
    "start_time": "TIME (UTC)",
    "trace_id": "TRACE",
    "caller": "CALLER",
    "action_type": "ACTION",
    "capability_id": "PLUGIN",
    "method": "METHOD",
    "node_id": "NODE",
    "status": "STATUS",
    "error": "ERROR",
    "duration_ms": "MS",
}
_TIME_HELP = "A time such as 2027-01-31T09:00 (UTC unless it has an offset), or an age such as 2h."

DirOption = Annotated[
    Path | None, typer.Option("--dir", help="The log's directory. Default: from the config.")
]


class ConnectionSettings(Settings, frozen=True, kw_only=True):
    """The settings that locate the log, read alone so that no secret need be set here."""

    data_dir: Path | None = None


@app.command()
def verify(
    config: ConfigOption = DEFAULT_CONFIG,
    directory: DirOption = None,
    public_key: Annotated[
        str | None, typer.Option(help="From `cordis audit key`, in place of the master key.")
    ] = None,
    anchors: Annotated[
        Path | None,
        typer.Option(help="Anchored checkpoints as JSON, one a line; - for standard input."),
    ] = None,
) -> None:
    """Check the hash chain and its signatures. Exits 1, naming the place, if it was changed."""
    directory = _log_directory(config, directory)
    key = _parse_key(public_key) if public_key else _keys(directory).audit_key().public_key()
    anchored = _read_anchors(anchors) if anchors else None
    with _progress(directory, "Verifying") as advance:
        verdict = verifying.verify(directory, key, anchored, advance)
    for finding in verdict.findings:
        print_lines(f"{'error' if finding.is_fault else 'note'}: {finding}")
    if not verdict.is_intact:
        raise typer.Exit(1)
    matched = f"; {verdict.anchors_matched} anchor(s) match" if anchors else ""
    print(f"the log is intact: {verdict.last_seq - verdict.first_seq + 1} records{matched}")


@app.command()
def query(
    config: ConfigOption = DEFAULT_CONFIG,
    directory: DirOption = None,
    trace: Annotated[str | None, typer.Option("--trace", "--trace-id")] = None,
    caller: str | None = None,
    user: Annotated[str | None, typer.Option(help="A user id; its hash is looked for.")] = None,
    plugin: Annotated[str | None, typer.Option(help="A plugin or a pipeline.")] = None,
    method: str | None = None,
    action: Annotated[str | None, typer.Option(help="Such as call, node or reload.")] = None,
    status: Annotated[str | None, typer.Option(help=", ".join(STATUSES))] = None,
    since: Annotated[str | None, typer.Option(help=_TIME_HELP)] = None,
    until: Annotated[str | None, typer.Option(help="Likewise; not included.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, help="Stop after so many.")] = None,
    form: FormatOption = Format.TABLE,
    as_json: JsonOption = False,
) -> None:
    """Print the records that match, oldest first. It does not verify them."""
    directory = _log_directory(config, directory)
    if status and status.upper() not in STATUSES:
        raise ConfigError(f"--status is one of {', '.join(STATUSES)}")
    filters = {
        "trace_id": trace and trace.lower(),
        "caller": caller,
        "user_id_hash": user and _keys(directory).hash_user(user),
        "capability_id": plugin,
        "method": method,
        "action_type": action and action.lower(),
        "status": status and status.upper(),
    }
    wanted = {name: value for name, value in filters.items() if value is not None}
    start, stop = _moment("--since", since), _moment("--until", until)
    damage: list[Finding] = []

    def on_damage(finding: Finding) -> None:
        if len(damage) < verifying.MAX_FAULTS:
            damage.append(finding)

    with _progress(directory, "Searching") as advance:
        records = find_records(directory, wanted, start, stop, on_damage, advance)
        form = Format.JSON if as_json else form
        print_report(itertools.islice(records, limit), form, Record.__struct_fields__, _TABLE)
    raise_faults(damage)


@app.command("key")
def print_key(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Print the public key with which an auditor can verify the log."""
    print(_keys(_log_directory(config, None)).audit_key().public_key().public_bytes_raw().hex())


def _log_directory(config: Path, given: Path | None) -> Path:
    if given is None:
        found = YamlFile(config, os.environ).read(ConnectionSettings, ignore_others=True)
        given = (found.data_dir or config.parent / ".cordis") / "audit"
    try:
        if segments_in(given) or (given / HEAD_FILE).exists():
            return given
    except PermissionError:
        raise ConfigError(f"{given} cannot be read: permission denied") from None
    except OSError:
        pass
    raise ConfigError(f"there is no audit log in {given}")


def _keys(directory: Path) -> Keys:
    return Keys.of_master(directory.resolve().parent, os.environ)


def _parse_key(text: str) -> Ed25519PublicKey:
    try:
        return Ed25519PublicKey.from_public_bytes(bytes.fromhex(text))
    except ValueError:
        raise ConfigError("--public-key is the 64 hex digits of `cordis audit key`") from None


def _read_anchors(path: Path) -> list[Checkpoint]:
    data = sys.stdin.buffer.read() if str(path) == "-" else read_file(path)
    anchors = []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            if line.strip():
                anchors.append(msgspec.convert(json_codec.decode(line), Checkpoint))
        except ValueError as error:
            message = f"each line is one checkpoint in JSON: {error}"
            raise ConfigError(Finding(message, path, number)) from None
    return anchors


def _moment(option: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.now(UTC) - timedelta(seconds=duration_seconds(text))
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ConfigError(f"{option}: {text!r} is not understood. {_TIME_HELP}") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@contextlib.contextmanager
def _progress(directory: Path, doing: str) -> Iterator[Advance]:
    total = 0
    with contextlib.suppress(OSError):  # a file may be compressed at this moment
        total = sum(segment.path.stat().st_size for segment in segments_in(directory))
    if total < _BAR_FROM_BYTES or not sys.stderr.isatty():
        yield lambda size: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # On one terminal, rows are printed above the bar; piped, they are left alone.
    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda size: bar.advance(task, size)
