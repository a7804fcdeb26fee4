"""Picks the command, and imports only that one, so that each starts quickly."""

import gc
import pkgutil
import sys

from cordis_protocol import __version__
from cordis_protocol.names import did_you_mean

# name: its function (or its Typer app, if it has subcommands) under `commands`, and a summary
COMMANDS = {
    "serve": ("serve:serve", "Run the gateway"),
    "demo": ("demo:demo", "Start a gateway with example plugins and show real calls"),
    "check": ("check:check", "Check the config, contracts and pipelines"),
    "lock": ("lock:lock", "Show how tools have changed, and accept them in cordis.lock"),
    "call": ("call:call", "Call a method through a running gateway"),
    "plugins": ("plugins:app", "List or reload a running gateway's plugins"),
    "tools": ("tools:tools", "List or search the tools that a key sees, with their sizes"),
    "secret": ("secret:secret", "Print the secret that a plugin verifies its tokens with"),
    "run": ("call:run", "Run a pipeline, with live progress"),
    "runs": ("runs:app", "List, show, approve, reject or cancel stored runs"),
    "graph": ("graph:graph", "Draw a pipeline as Mermaid"),
    "new": ("new:new", "Make a new plugin"),
    "dev": ("dev:dev", "Run a plugin, and restart it on edits"),
    "test": ("test:test", "Test a plugin against its contract"),
    "mcp": ("mcp:mcp", "Serve a running gateway's tools over MCP on stdio"),
    "import": ("import_servers:import_servers", "Turn an mcpServers file into plugin entries"),
    "keys": ("keys:app", "Make API keys, and rotate the signing key"),
    "audit": ("audit:app", "Verify or query the audit log"),
    "compliance": ("compliance:compliance", "Report what each plugin declares about its data"),
    "k8s": ("k8s:app", "Render Kubernetes manifests"),
}


def main(arguments: list[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "help"):
        print("Usage: cordis COMMAND [--help]\n")
        print("A gateway between LLM applications and their tools.\n")
        print("\n".join(f"  {command:<12}{summary}" for command, (_, summary) in COMMANDS.items()))
    elif name == "--version":
        print(__version__)
    elif name in COMMANDS:
        _run(name, rest)
    else:
        print(f"error: there is no command {name!r}{did_you_mean(name, COMMANDS)}", file=sys.stderr)
        sys.exit(2)


def _run(name: str, arguments: list[str]) -> None:
    """A command that raises ConfigError prints its findings and exits 1."""
    from cordis_protocol.findings import ConfigError

    if name == "serve":
        gc.disable()  # until `tune_process`: collections among imports take a seventh of a start
    command = pkgutil.resolve_name(f"cordis_harness.cli.commands.{COMMANDS[name][0]}")
    try:
        if name == "serve":
            command(arguments)
        else:
            from cordis_harness.cli.common import run

            run(command, f"cordis {name}", arguments)
    except ConfigError as error:
        from cordis_harness.cli.common import print_lines

        for finding in error.findings:
            print_lines(f"error: {finding}", to_stderr=True)
        sys.exit(1)


def harness_core() -> None:
    sys.argv.insert(1, "serve")
    main()


def cordis_test() -> None:
    main(["test", *sys.argv[1:]])
