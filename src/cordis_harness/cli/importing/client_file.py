"""Finds the MCP servers in a client's settings file."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import json5

from cordis_harness.backends.loose import members
from cordis_protocol.findings import ConfigError, Finding, read_file

URL_KEYS = ("httpUrl", "url", "serverUrl")
_SERVER_LISTS = (
    ("mcpServers",),
    ("servers",),  # VS Code's mcp.json
    ("mcp", "servers"),  # its settings.json
    ("mcp.servers",),
    ("context_servers",),  # Zed
    ("mcp_servers",),  # Codex
)
_MAX_WITH_COMMENTS = 256 * 1024  # the lenient parser is slow


def servers_in(file: Path) -> Iterator[tuple[str, Any, Path]]:
    """Each server's name, its settings, and the directory of the project that it belongs to."""
    root, directory = members(_parse(file)), file.absolute().parent
    is_tool_folder = directory.name.startswith(".")  # such as .vscode or .cursor
    workspace = directory.parent if is_tool_folder else directory
    lists = [(members(root, *place), workspace) for place in _SERVER_LISTS]
    lists += [
        (members(project, "mcpServers"), Path(path))
        for path, project in members(root, "projects").items()
    ]
    for bare in (root, members(root, "mcp")):
        if not any(servers for servers, _ in lists):
            lists.append(({k: v for k, v in bare.items() if _is_server(v)}, workspace))
    for servers, project_directory in lists:
        for name, settings in servers.items():
            yield name, settings, project_directory


def _is_server(value: Any) -> bool:
    return not members(value).keys().isdisjoint(("command", *URL_KEYS))


def _parse(file: Path) -> Any:
    """Parses the file. Fractions keep their spelling, since they are passed on as text."""
    data = read_file(file)
    try:
        text = data.decode(json.detect_encoding(data))
        if file.suffix == ".toml":
            return tomllib.loads(text, parse_float=str)
        try:
            return json.loads(text, parse_float=str)
        except json.JSONDecodeError:
            if len(text) > _MAX_WITH_COMMENTS:
                raise
            return json5.loads(text, parse_float=str)
    except UnicodeDecodeError:
        cause = "the text is not UTF-8; save it as UTF-8"
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError as error:
        language = "TOML" if file.suffix == ".toml" else "JSON"
        cause = f"not valid {language}: {str(error).replace('<string>:', 'line ')}"
    raise ConfigError(Finding(cause, file))
