"""What every command shares: its options' meaning, and how it fails."""

import io
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from rich.cells import cell_len, set_cell_size

from cordis_protocol import json_codec
from cordis_runtime.logs import printable

DEFAULT_CONFIG = Path("harness.yaml")
ConfigOption = Annotated[
    Path,
    typer.Option("--config", "-c", envvar="CORDIS_CONFIG", help="The gateway's configuration."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def new_app(summary: str | None = None) -> typer.Typer:
    """A Typer app. `summary` is for a command that has subcommands."""
    return typer.Typer(
        help=summary,
        add_completion=False,
        no_args_is_help=summary is not None,
        pretty_exceptions_enable=False,  # they would print local variables, and so secrets
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def as_app(command: Callable[..., None]) -> typer.Typer:
    if isinstance(command, typer.Typer):
        return command
    app = new_app()
    app.command()(command)
    return app


def run(command: Callable[..., None], name: str, arguments: list[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        as_app(command)(arguments, prog_name=name)
    except UnicodeEncodeError as error:  # Python keeps such an argument's bytes as surrogates
        if not any(error.object[error.start] in argument for argument in arguments):
            raise
        print_lines("error: an argument is not UTF-8 text", to_stderr=True)
        sys.exit(1)


def print_lines(text: str, *, to_stderr: bool = False) -> None:
    print(
        "\n".join(map(printable, text.splitlines())), file=sys.stderr if to_stderr else sys.stdout
    )


def print_json(value: Any) -> None:
    sys.stdout.flush()
    data = printable_json(value).encode() if sys.stdout.isatty() else _indented(value)
    sys.stdout.buffer.write(data + b"\n")
    sys.stdout.buffer.flush()


def printable_json(value: Any) -> str:
    """With escapes for all that a terminal would obey or hide, which JSON itself lets through."""
    return "\n".join(
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line)
        for line in _indented(value).decode().split("\n")
    )


def _indented(value: Any) -> bytes:
    return msgspec.json.format(json_codec.encode(value))


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = [heads, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(set_cell_size, row, widths)).rstrip())
