"""A gateway's tools as outside clients and vendors' libraries see them."""

import json
import os
import subprocess
from pathlib import Path

from tests.support import vendor_rules
from tests.support.processes import ROOT, missing, needs, needs_venv

PEERS = Path(__file__).with_name("peers")
TOOLS = Path(os.environ.get("TOOLS", ROOT / ".tools"))


def typescript_client(gateway, major, calls=()):
    """The tools that it lists, and the results of `calls`."""
    directory = TOOLS / f"mcp-client-{major}"
    if not directory.is_dir():
        missing(f"{directory} is missing; .ci/run installs it")
    command = [needs("node"), PEERS / "list_tools.cjs", directory, f"{gateway.url}/mcp"]
    answer = json.loads(_run(command, list(calls)))
    return answer["tools"], answer["results"]


def chat_lists(gateway):
    """By format and strictness."""
    return {
        (format, strict): gateway.http.get(
            "/v1/tools", params={"format": format, "strict": strict}, timeout=300
        ).json()["tools"]
        for format in vendor_rules.FORMATS
        for strict in (False, True)
    }


def misfits(samples):
    """What the vendors' own types refuse among `(format, "tools" | "messages", items)`."""
    return _run([needs_venv("model-libraries"), PEERS / "vendor_types.py"], samples).splitlines()


def assert_listed_everywhere(gateway):
    """Gives the MCP list and the chat lists."""
    tools, _ = typescript_client(gateway, 1)
    names = [tool["name"] for tool in tools]
    assert [tool["name"] for tool in typescript_client(gateway, 2)[0]] == names
    schemas = {tool["name"]: tool["inputSchema"] for tool in tools}
    assert [(n, p) for n in names for p in vendor_rules.schema_problems(schemas[n])] == []
    lists = chat_lists(gateway)
    for (format, strict), listed in lists.items():
        assert [name.lstrip("_") for name, *_ in vendor_rules.functions(format, listed)] == names
        assert vendor_rules.problems(format, listed) == [], (format, strict)
    assert "listed without its schemas" not in gateway.output
    return dict(zip(names, tools, strict=True)), lists


def _run(command, given):
    done = subprocess.run(
        command, input=json.dumps(given), capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
