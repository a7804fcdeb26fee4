"""Which servers are better run once for all users, as far as their settings tell."""

import re
from collections.abc import Mapping, Sequence

_FILE = "keeps its data in one file, where a process for each user would overwrite the others' work"
_DATABASE = "opens a database on disk, which only one process can hold"
_PROFILE = "opens one browser profile, which only one process can hold"
_PORT = "listens on a fixed port, which only one process can hold"
_BROWSERS = r"@playwright/mcp|mcp-server-playwright|playwright-mcp|chrome-devtools-mcp"
# A word of the command or a variable's name, and what follows from it.
_SIGNS = (
    (r"(mcp-)?server-memory|mcp-knowledge-graph|MEMORY_FILE_PATH", _FILE),
    (r"QDRANT_LOCAL_PATH|CHROMA_DATA_DIR|\S*\.duckdb", _DATABASE),
    (rf"{_BROWSERS}|--user-?[dD]ata-?[dD]ir", _PROFILE),
    (r"@browsermcp/mcp", _PORT),
)


def sharing_advice(command: Sequence[str], env: Mapping[str, str]) -> str | None:
    """To follow the plugin's name. None if a process for each user is right, for all we know."""
    for sign, cause in _SIGNS:
        pattern = re.compile(rf"(?:^|[/=\s])(?:{sign})(?:$|[/@=\s])")
        if not any(map(pattern.search, (*command, *env))):
            continue
        if cause is _PROFILE and any(re.fullmatch("--isolated(=true)?", w) for w in command):
            continue
        other = ", or give it `--isolated` for a profile each" if cause is _PROFILE else ""
        return f"{cause}; set `session: shared` if its users may see each other's data{other}"
    return None
