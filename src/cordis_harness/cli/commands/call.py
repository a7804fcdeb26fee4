"""`cordis call` and `cordis run`."""

import re
from typing import Annotated, Any
from urllib.parse import quote

import pyqwest
import typer

from cordis_client.client import idempotency_header
from cordis_harness.cli.answers import await_run, print_answer
from cordis_harness.cli.arguments import Arguments, ContextOption, ParamsOption, TimeoutOption, form
from cordis_harness.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    print_json,
    print_lines,
)
from cordis_harness.cli.remote import Remote, UrlOption
from cordis_protocol import json_codec, sse
from cordis_protocol.findings import ConfigError

DetachOption = Annotated[
    bool, typer.Option("--detach", "-d", help="Store it as a run, print that run's id, and leave.")
]
KeyOption = Annotated[
    str | None,
    typer.Option("--idempotency-key", help="A repeat with this key gets the first answer again."),
]

_MAX_ANSWER = 1 << 32


def call(
    target: Annotated[
        str,
        typer.Argument(help="A method, a plugin with one method, plugin/method, or a pipeline."),
    ],
    arguments: Arguments = None,
    params: ParamsOption = None,
    context: ContextOption = None,
    timeout_ms: TimeoutOption = None,
    detach: DetachOption = False,
    idempotency_key: KeyOption = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Call a method through a running gateway and print its result. Exits 1 on an error."""
    arguments = list(arguments or [])
    if arguments and re.fullmatch(r"[^={@][^=]*", arguments[0]) and "/" not in target:
        target += "/" + arguments.pop(0)  # PLUGIN METHOD
    body, headers = form("params", arguments, params, context, target=target, timeout_ms=timeout_ms)
    headers |= _run_headers(detach, idempotency_key)
    remote = Remote(url, config).for_calls()
    _, answer = remote.json("POST", "/v1/plugins/call", body, headers)
    _conclude(remote, answer, detach=detach, as_json=as_json)


def run(
    pipeline: Annotated[str, typer.Argument(help="The pipeline's id.")],
    arguments: Arguments = None,
    params: ParamsOption = None,
    context: ContextOption = None,
    timeout_ms: TimeoutOption = None,
    detach: DetachOption = False,
    idempotency_key: KeyOption = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Run a pipeline: its nodes on stderr as they go, its result on stdout. Exits 1 on an error."""
    body, headers = form("input", arguments, params, context, timeout_ms=timeout_ms)
    headers |= _run_headers(detach, idempotency_key)
    remote = Remote(url, config).for_calls()
    path = f"/api/v1/pipelines/{quote(pipeline, safe='')}/run"
    with remote.stream("POST", path, body, headers | {"accept": sse.CONTENT_TYPE}) as response:
        is_stream = response.headers.get("content-type", "").startswith(sse.CONTENT_TYPE)
        answer = _follow(response) if is_stream else remote.read_json(response)
    _conclude(remote, answer, detach=detach, as_json=as_json)


def _run_headers(detach: bool, key: str | None) -> dict[str, str]:
    try:
        return idempotency_header(key) | ({"prefer": "respond-async"} if detach else {})
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _conclude(remote: Remote, answer: Any, *, detach: bool, as_json: bool) -> None:
    """A call that goes on as a run is waited for, unless it was to be detached."""
    match answer:
        case {"error": {"data": {"kind": "waiting", "run": {"id": str(run_id)}}}}:
            answer = await_run(remote, run_id).body
        case {"run": {"id": str(run_id)}} if detach and "meta" not in answer:
            if not as_json:
                print_lines(run_id)
            else:
                print_json(answer)
            return
        case {"run": {"id": str(run_id)}} if "meta" not in answer:
            answer = await_run(remote, run_id).body
    print_answer(answer, as_json=as_json)


def _follow(response: pyqwest.SyncResponse) -> Any:
    parser = sse.Parser(_MAX_ANSWER)
    for chunk in response.content:
        for event in parser.feed(chunk):
            data = json_codec.decode_trusted(event.data)
            if event.name in ("result", "error"):
                return data
            if event.name == "node":
                print_lines(_line(data), to_stderr=True)
    raise ConfigError("the gateway stopped before the run ended; some of its nodes may have run")


def _line(event: dict[str, Any]) -> str:
    total = str(event["total"])
    line = f"[{event['ended']:>{len(total)}}/{total}] {event['status']:<8} {event['node']}"
    if event["status"] not in ("running", "skipped"):
        line += f"  {event['duration_ms']:.0f} ms"
    if reason := event.get("reason"):
        line += f"  {reason}"
    fallback = event.get("fallback", {})
    if fallback:
        line += f"  {fallback.get('backup', fallback['strategy'])} after {fallback['cause']}"
    if error := event.get("error") or fallback.get("error"):
        line += f"{':' if fallback else ' '} {error['data'].get('user_message', error['message'])}"
    return " ".join(line.splitlines())
