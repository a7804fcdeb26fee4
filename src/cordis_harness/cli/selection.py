"""The options that choose which tools a model is shown."""

import enum
from typing import Annotated

import typer


class Mode(enum.StrEnum):
    LIST = "list"
    SEARCH = "search"


IncludeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--include",
        metavar="PATTERN",
        help="Only these plugins, `plugin/method`s or tool names; `*` matches several. Repeatable.",
    ),
]
ModeOption = Annotated[
    Mode | None, typer.Option("--mode", help="`search` gives just search_tools and call_tool.")
]


def selection_query(include: list[str] | None, mode: Mode | None) -> list[tuple[str, str]]:
    return [*(("include", one) for one in include or ()), *([("mode", str(mode))] if mode else [])]
