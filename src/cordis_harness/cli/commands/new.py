"""`cordis new`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from cordis_harness.cli.common import print_lines
from cordis_harness.cli.tester.scaffold import make_plugin


def new(
    name: Annotated[Path, typer.Argument(help="The plugin's name, or a path that ends in it.")],
) -> None:
    """Make a directory with a working plugin: contract, handler, test and Dockerfile."""
    for file in make_plugin(name):
        print_lines(f"made {file}")
    print_lines(
        f"\ncd {shlex.quote(str(name))}\n"
        "cordis test     # check it against its contract\n"
        "cordis dev      # run it alone, restarting on edits\n"
        "cordis serve    # run it behind a gateway"
    )
