"""Prints rows as a table, JSON or CSV, as they come. Other people's text stays text."""

import csv
import enum
import itertools
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer

from cordis_harness.cli.common import print_table
from cordis_protocol import json_codec
from cordis_runtime.logs import printable

_ROWS_A_TABLE = 1000
_FORMULA_STARTS = ("=", "+", "-", "@")


class Format(enum.StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


FormatOption = Annotated[Format, typer.Option("--format", "-f", case_sensitive=False)]


def print_report(
    rows: Iterable[Mapping[str, Any]],
    form: Format,
    columns: Sequence[str],
    table_heads: Mapping[str, str],
) -> None:
    """Prints rows. CSV has all the `columns`; a table has those that `table_heads` names."""
    if form is Format.JSON:
        print("[", end="")
        for number, row in enumerate(rows):
            print("," if number else "", printable_json(row), sep="\n  ", end="")
        print("\n]")
    elif form is Format.CSV:
        writer = csv.writer(sys.stdout)
        writer.writerow(columns)
        writer.writerows([_csv_cell(row.get(name)) for name in columns] for row in rows)
    else:
        cells = ([_text(row.get(name)) or "-" for name in table_heads] for row in rows)
        print_table(list(table_heads.values()), itertools.islice(cells, _ROWS_A_TABLE))
        while page := list(itertools.islice(cells, _ROWS_A_TABLE)):
            print_table(list(table_heads.values()), page)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(map(_text, value))
    if value is None or isinstance(value, str):
        return value or ""
    return json_codec.encode(value).decode()


def _csv_cell(value: Any) -> str:
    text = printable(_text(value))
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text


def printable_json(value: Any) -> str:
    """JSON with escapes for what a terminal would not show."""
    text = json_codec.encode(value).decode()
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
