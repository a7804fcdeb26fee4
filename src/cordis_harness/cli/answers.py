"""Prints the answer to a call, and waits for that of a run."""

import time
from typing import Any

import typer

from cordis_client import GatewayError, Run
from cordis_client.runs import Wait
from cordis_harness.cli.common import print_json, print_lines
from cordis_harness.cli.remote import Remote, print_error
from cordis_protocol.findings import ConfigError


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
        if meta.get("replayed"):
            print_lines("note: this is the first answer under that key", to_stderr=True)
        print_json(answer["result"])
    if not succeeded:
        raise typer.Exit(1)


def await_run(remote: Remote, run_id: str) -> Run:
    """The run once it has ended. Each wait for approval is told on stderr."""
    wait, told = Wait(None, None), None
    seen: Run | GatewayError | None = None
    while True:
        try:
            seen = remote.client.get_run(run_id, wait_s=wait.poll_s if seen else 0)
        except GatewayError as error:
            seen = error
        if isinstance(seen, Run) and seen.approval and seen.approval["id"] != told:
            told = seen.approval["id"]
            print_lines(
                f"Waiting for approval. Someone else can give it: cordis runs approve {run_id}\n"
                f"Ctrl-C does not cancel it. To go on waiting: cordis runs show {run_id} --wait",
                to_stderr=True,
            )
        try:
            pause_s = wait.pause_after(seen)
        except GatewayError as error:
            raise ConfigError(f"the run {run_id} cannot be read: {error}") from None
        if pause_s is None:
            assert isinstance(seen, Run)
            return seen
        time.sleep(pause_s)
