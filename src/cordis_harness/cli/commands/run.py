"""`cordis run`."""

from typing import Annotated, Any
from urllib.parse import quote

import pyqwest
import typer

from cordis_harness.cli.arguments import Arguments, ContextOption, ParamsOption, TimeoutOption, form
from cordis_harness.cli.commands.call import print_answer
from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, new_app, print_lines
from cordis_harness.cli.remote import Remote, UrlOption
from cordis_protocol import json_codec, sse
from cordis_protocol.findings import ConfigError

app = new_app()

_MAX_ANSWER = 1 << 32


@app.command()
def run(
    pipeline: Annotated[str, typer.Argument(help="The pipeline's id.")],
    arguments: Arguments = None,
    params: ParamsOption = None,
    context: ContextOption = None,
    timeout_ms: TimeoutOption = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Run a pipeline: its nodes on stderr as they go, its result on stdout. Exits 1 on an error."""
    body, headers = form("input", arguments, params, context, timeout_ms=timeout_ms)
    remote = Remote(url, config)
    path = f"/api/v1/pipelines/{quote(pipeline, safe='')}/run"
    with remote.stream("POST", path, body, headers | {"accept": sse.CONTENT_TYPE}) as response:
        is_stream = response.headers.get("content-type", "").startswith(sse.CONTENT_TYPE)
        answer = _follow(response) if is_stream else remote.read_json(response)
    print_answer(answer, as_json=as_json)


def _follow(response: pyqwest.SyncResponse) -> Any:
    parser = sse.Parser(_MAX_ANSWER)
    for chunk in response.content:
        for event in parser.feed(chunk):
            data = json_codec.decode_trusted(event.data)
            if event.name != "node":
                return data
            print_lines(_line(data), to_stderr=True)
    raise ConfigError("the gateway stopped before the run ended; some of its nodes may have run")


def _line(event: dict[str, Any]) -> str:
    total = str(event["total"])
    line = f"[{event['ended']:>{len(total)}}/{total}] {event['status']:<8} {event['node']}"
    if event["status"] not in ("running", "skipped"):
        line += f"  {event['duration_ms']:.0f} ms"
    fallback = event.get("fallback", {})
    if fallback:
        line += f"  {fallback.get('backup', fallback['strategy'])} after {fallback['cause']}"
    if error := event.get("error") or fallback.get("error"):
        line += f"{':' if fallback else ' '} {error['data'].get('user_message', error['message'])}"
    return " ".join(line.splitlines())
