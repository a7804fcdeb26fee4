"""`cordis call`."""

import re
from typing import Annotated, Any

import typer

from cordis_harness.cli.arguments import Arguments, ContextOption, ParamsOption, TimeoutOption, form
from cordis_harness.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    new_app,
    print_json,
    print_lines,
)
from cordis_harness.cli.remote import Remote, UrlOption, print_error

app = new_app()


@app.command()
def call(
    target: Annotated[
        str,
        typer.Argument(help="A method, a plugin with one method, plugin/method, or a pipeline."),
    ],
    arguments: Arguments = None,
    params: ParamsOption = None,
    context: ContextOption = None,
    timeout_ms: TimeoutOption = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Call a method through a running gateway and print its result. Exits 1 on an error."""
    arguments = list(arguments or [])
    if arguments and re.fullmatch(r"[^={@][^=]*", arguments[0]) and "/" not in target:
        target += "/" + arguments.pop(0)  # PLUGIN METHOD
    body, headers = form("params", arguments, params, context, target=target, timeout_ms=timeout_ms)
    _, answer = Remote(url, config).json("POST", "/v1/plugins/call", body, headers)
    print_answer(answer, as_json=as_json)


def print_answer(answer: Any, *, as_json: bool) -> None:
    """The result on stdout; an error, or any doubt about the result, on stderr."""
    succeeded = isinstance(answer, dict) and "result" in answer
    if as_json:
        print_json(answer)
    elif not succeeded:
        print_error(answer)
    else:
        meta = answer.get("meta", {})
        if fallback := meta.get("fallback"):
            source = fallback.get("backup", fallback["strategy"])
            lines = [f"note: this is a fallback ({source}) after {fallback['cause']}"]
            lines += [f"  {fallback[k]}" for k in ("message", "user_message") if k in fallback]
            lines += ["  The call may have run."] if fallback.get("maybe_executed") else []
            print_lines("\n".join(lines), to_stderr=True)
        if broken := meta.get("contract_violation"):
            print_lines(f"note: {broken}", to_stderr=True)
        print_json(answer["result"])
    if not succeeded:
        raise typer.Exit(1)
