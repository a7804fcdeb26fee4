"""`cordis tools`."""

from collections import Counter
from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from cordis_harness.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    print_json,
    print_table,
)
from cordis_harness.cli.remote import Remote, UrlOption
from cordis_harness.cli.selection import IncludeOption, ModeOption, selection_query
from cordis_protocol import json_codec
from cordis_protocol.names import shorten

_BYTES_PER_TOKEN = 4  # a rule of thumb; each vendor counts in its own way


def tools(
    words: Annotated[
        list[str] | None, typer.Argument(help="Search for these, and show the best matches.")
    ] = None,
    include: IncludeOption = None,
    mode: ModeOption = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Show only so many. Default: all, or 5 matches.")
    ] = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """List the tools that a key sees, largest first, or search them.

    The key is CORDIS_API_KEY, or else this machine's admin key.
    """
    query = [("format", "anthropic"), *selection_query(include, mode)]
    if words:
        query += [("q", " ".join(words)), *([("limit", str(limit))] if limit else [])]
    listed = Remote(url, config).expect("GET", f"/v1/tools?{urlencode(query)}")["tools"]
    rows = [_sized(tool) for tool in listed]
    if not words:
        rows.sort(key=lambda row: -row["bytes"])
    if as_json:
        print_json(rows[:limit])
        return
    print_table(
        ("TOOL", "BYTES", "~TOKENS", "DESCRIPTION"),
        [
            (r["name"], f"{r['bytes']:,}", f"{r['tokens']:,}", _in_short(r["description"]))
            for r in rows[:limit]
        ],
    )
    print(f"\n{len(rows):,} tool(s), about {sum(row['tokens'] for row in rows):,} tokens")
    by_prefix = Counter[str]()
    for row in rows:
        by_prefix[row["name"].partition("__")[0]] += row["tokens"]
    if not words and 1 < len(by_prefix) < len(rows):
        print("most of it:", ", ".join(f"{name} {n:,}" for name, n in by_prefix.most_common(5)))


def _sized(tool: dict[str, Any]) -> dict[str, Any]:
    size = len(json_codec.encode(tool))
    facts = {"bytes": size, "tokens": round(size / _BYTES_PER_TOKEN)}
    return {"name": tool["name"], "description": tool["description"]} | facts


def _in_short(description: str) -> str:
    return shorten(" ".join(description.split()), 60)
