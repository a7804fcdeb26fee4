"""A new plugin's files."""

import importlib.resources
import re
import string
from pathlib import Path

from cordis_harness.cli.tester.wheel import write_wheel
from cordis_protocol.findings import ConfigError, Finding

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([_.-][A-Za-z0-9]+)*")
_MAX_NAME = 64


def make_plugin(directory: Path) -> list[Path]:
    """The files made. The plugin is named after its directory, which must be new or empty."""
    name = directory.resolve().name
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME:
        raise ConfigError(
            f"{name!r} cannot name a plugin: start with a letter, and use up to {_MAX_NAME} "
            "ASCII letters and digits, joined by '-', '_' or '.'"
        )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(entry.name not in (".git", ".venv") for entry in directory.iterdir()):
            raise ConfigError(f"{directory} is not empty; choose another name")
        made = [write_wheel(directory / "vendor")]
        values = {"name": name, "image": name.lower(), "wheel": made[0].name}
        for template in importlib.resources.files(__package__).joinpath("templates").iterdir():
            made.append(directory / template.name.removesuffix(".in").replace("dot-", "."))
            text = string.Template(template.read_text("utf-8")).substitute(values)
            made[-1].write_text(text, "utf-8")
    except OSError as error:
        raise ConfigError(Finding(f"cannot be made: {error.strerror}", directory)) from None
    return sorted(made)
