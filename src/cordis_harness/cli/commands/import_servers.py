"""`cordis import`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from ruamel.yaml import YAML

from cordis_harness.cli.common import print_lines
from cordis_harness.cli.importing.client_file import servers_in
from cordis_harness.cli.importing.entries import Entries
from cordis_protocol.findings import ConfigError, Finding


def import_servers(
    file: Annotated[Path, typer.Argument(help="A desktop client's or an editor's MCP settings.")],
    env_file: Annotated[
        Path | None,
        typer.Option(help="Write the secrets to this new private file, for a shell to source."),
    ] = None,
) -> None:
    """Print the file's MCP servers as `plugins:` entries, with ${VAR} in place of each secret."""
    entries = Entries()
    for server in servers_in(file):
        entries.add(*server)
    for note in entries.notes:
        print_lines(f"note: {note}", to_stderr=True)
    if not entries.plugins:
        cause = "none of its servers can be used" if entries.notes else "it has no `mcpServers`"
        raise ConfigError(Finding(cause, file))
    found = {name: v.value for name, v in entries.variables.items() if v.value is not None}
    if env_file:
        _write_secrets(env_file, found)
    _print_yaml(list(entries.plugins.values()))
    for name, variable in entries.variables.items():
        if not (env_file and name in found):
            print_lines(f"note: set {name} to {variable.purpose}", to_stderr=True)
    if found:
        advice = f"source {env_file} before you start the gateway, for its secrets"
        hint = "secrets were left out; --env-file FILE saves them for you"
        print_lines(f"note: {advice if env_file else hint}", to_stderr=True)


def _write_secrets(file: Path, secrets: dict[str, str]) -> None:
    try:
        with open(file, "x", encoding="utf-8", opener=lambda p, f: os.open(p, f, 0o600)) as out:
            out.writelines(f"export {name}={shlex.quote(v)}\n" for name, v in secrets.items())
    except OSError as error:
        raise ConfigError(Finding(f"cannot be written: {error.strerror}", file)) from None


def _print_yaml(plugins: list[dict[str, Any]]) -> None:
    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.width = sys.maxsize
    for plugin in plugins:
        for key in [key for key, value in plugin.items() if isinstance(value, list)]:
            plugin[key] = yaml.seq(plugin[key])
            plugin[key].fa.set_flow_style()
    yaml.dump({"plugins": plugins}, sys.stdout.buffer)
