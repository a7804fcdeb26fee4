"""The sync and async clients. Neither repeats a request that may have arrived."""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypedDict, Unpack
from urllib.parse import quote, urlencode, urlsplit

import pyqwest

from cordis_client import answers
from cordis_client.answers import GatewayError, Result
from cordis_client.runs import Run, Status, Wait, run_of
from cordis_protocol import json_codec
from cordis_runtime.outgoing import USER_AGENT, split_login
from cordis_runtime.transport import (
    DIRECT,
    RESEND_WAITS_S,
    TRANSPORT_ERRORS,
    connect_problem,
    was_turned_back,
)

Format = Literal["openai", "deepseek", "responses", "anthropic", "gemini"]
Json = dict[str, Any]
Opener = Callable[..., contextlib.AbstractAsyncContextManager[Any]]


class Options(TypedDict, total=False):
    context: Mapping[str, Any] | None
    timeout_ms: float | None
    retry_count: int | None
    circuit_breaker_key: str | None
    traceparent: str | None
    idempotency_key: str | None


class _Request(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    content: bytes | None


def _call(target: str, params: Mapping[str, Any] | None, options: Options) -> _Request:
    return _post("/v1/plugins/call", {"target": target, "params": dict(params or {})}, options)


def _start(target: str, params: Mapping[str, Any] | None, options: Options) -> _Request:
    request = _call(target, params, options)
    request.headers["prefer"] = "respond-async"
    return request


def _get_run(run_id: str, wait_s: float) -> _Request:
    return _Request("GET", f"{_path_of(run_id)}?wait_ms={round(wait_s * 1000)}", {}, None)


def _list_runs(status: Status | None, limit: int, before: str | None) -> _Request:
    query = {"status": status, "limit": limit, "before": before}
    given = {name: value for name, value in query.items() if value is not None}
    return _Request("GET", f"/v1/runs?{urlencode(given)}", {}, None)


def _decide(run_id: str, action: str, approval_id: str | None, reason: str | None) -> _Request:
    body = json_codec.encode({"approval_id": approval_id, "reason": reason})
    path = f"{_path_of(run_id)}/{action}"
    return _Request("POST", path, {"content-type": "application/json"}, body)


def _path_of(run_id: str) -> str:
    if not run_id.strip("."):  # the URL would be another route's
        raise GatewayError("There is no such run", None, {"error": {"data": {"kind": "not_found"}}})
    return f"/v1/runs/{quote(run_id, safe='')}"


def idempotency_header(key: object) -> dict[str, str]:
    """Quoted, so that no space or quote at either end is lost. Raises ValueError."""
    if key is None:
        return {}
    if not (isinstance(key, str) and 0 < len(key) <= 255 and key.isascii() and key.isprintable()):
        raise ValueError("an idempotency key is a string of 1 to 255 printable ASCII characters")
    escaped = key.replace("\\", "\\\\").replace('"', '\\"')
    return {"idempotency-key": f'"{escaped}"'}


def _tools(format: Format, strict: bool) -> _Request:
    return _Request("GET", f"/v1/tools?{urlencode({'format': format, 'strict': strict})}", {}, None)


def _execute(tool_calls: Iterable[Any], format: Format, options: Options) -> _Request:
    # The vendors' own libraries give pydantic models.
    plain = [call.model_dump() if hasattr(call, "model_dump") else call for call in tool_calls]
    return _post(
        f"/v1/tools/execute?{urlencode({'format': format})}", {"tool_calls": plain}, options
    )


def _post(path: str, fields: Json, options: Options) -> _Request:
    fields = fields | options | {"context": dict(options.get("context") or {})}
    headers = {"content-type": "application/json"}
    headers |= idempotency_header(fields.pop("idempotency_key", None))
    if traceparent := fields.pop("traceparent", None):
        headers["traceparent"] = str(traceparent)
    return _Request("POST", path, headers, json_codec.encode(fields))


def _waits(content: Any) -> tuple[float | None, ...]:
    """The wait after each try, and None for the last. A streamed body can be sent only once."""
    return (*RESEND_WAITS_S, None) if isinstance(content, bytes | None) else (None,)


@contextlib.contextmanager
def _passing_over_unsent(wait_s: float | None) -> Iterator[None]:
    """Swallows the error of a request that certainly did not run, if there is to be another try."""
    try:
        yield
    except TRANSPORT_ERRORS as error:
        if wait_s is None or not was_turned_back(error):
            raise


class _Base:
    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        ca_cert: str | Path | None = None,
        timeout_s: float | None = None,
    ) -> None:
        """The defaults come from CORDIS_URL, CORDIS_API_KEY and CORDIS_CA_CERT.

        `timeout_s` bounds a whole request, should the gateway itself hang.
        """
        url = url or os.environ.get("CORDIS_URL") or "127.0.0.1:8080"
        self.url, login = split_login((url if "://" in url else f"http://{url}").rstrip("/"))
        key = (key or os.environ.get("CORDIS_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("the key holds a character that HTTP does not allow")
        self._headers = USER_AGENT | ({"authorization": f"Bearer {key}"} if key else login)
        self._timeout_s = timeout_s
        ca_cert = ca_cert or os.environ.get("CORDIS_CA_CERT")
        self._connect(
            tls_ca_cert=Path(ca_cert).read_bytes() if ca_cert else None,
            tls_include_system_certs=self.url.startswith("https"),
            timeout=timeout_s,
            pool_idle_timeout=4,  # or a call could be sent into a socket that is being closed
            **DIRECT,
        )

    def _connect(self, **options: Any) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        where = urlsplit(self.url).netloc
        try:
            yield
        except BrokenPipeError:  # the reader's own, as the transport never raises it
            raise
        except ConnectionError as error:
            message = f"no gateway answers at {where}; start `cordis serve`, or set CORDIS_URL"
            if cause := connect_problem(error, "CORDIS_CA_CERT"):
                message = f"{where} cannot be reached: {cause}"
            raise answers.no_answer(message, maybe_executed=False) from None
        except TRANSPORT_ERRORS as error:
            how = "timed out" if isinstance(error, TimeoutError) else "was lost"
            message = f"the connection to {where} {how}"
            raise answers.no_answer(message, maybe_executed=not was_turned_back(error)) from None


class Client(_Base):
    """A synchronous client, which threads may share. Every method raises GatewayError."""

    def call(
        self, target: str, params: Mapping[str, Any] | None = None, **options: Unpack[Options]
    ) -> Result:
        """Calls `target`: a pipeline, a plugin with one method, a method or `plugin/method`."""
        return answers.result_of(self._send(_call(target, params, options), "result"))

    def start(
        self, target: str, params: Mapping[str, Any] | None = None, **options: Unpack[Options]
    ) -> Run:
        """Makes the call as a stored run, which goes on without this client."""
        return run_of(self._send(_start(target, params, options), "run"))

    def wait(self, run_id: str, timeout_s: float | None = None) -> Result:
        """The run's result once it has ended. After `timeout_s`, the error's kind is `waiting`."""
        wait = Wait(timeout_s, self._timeout_s)
        while True:
            try:
                run = self.get_run(run_id, wait_s=wait.poll_s)
            except GatewayError as error:
                pause_s = wait.pause_after(error)
            else:
                pause_s = wait.pause_after(run)
            if pause_s is None:
                return run.result()
            time.sleep(pause_s)

    def get_run(self, run_id: str, *, wait_s: float = 0) -> Run:
        """`wait_s`: at most so long, until it ends or begins to wait for approval."""
        return run_of(self._send(_get_run(run_id, wait_s), "run"))

    def list_runs(
        self, status: Status | None = None, *, limit: int = 50, before: str | None = None
    ) -> list[Run]:
        """Newest first, and without their answers. `before` is a run's id."""
        listed = self._send(_list_runs(status, limit, before), "runs")
        return [run_of({"run": run}) for run in listed["runs"]]

    def approve(self, run_id: str, *, approval_id: str | None = None) -> Run:
        """Approves the wait that `approval_id` names; without it, the run's first."""
        return run_of(self._send(_decide(run_id, "approve", approval_id, None), "run"))

    def reject(
        self, run_id: str, *, reason: str | None = None, approval_id: str | None = None
    ) -> Run:
        return run_of(self._send(_decide(run_id, "reject", approval_id, reason), "run"))

    def cancel(self, run_id: str) -> Run:
        """One that has ended stays as it is."""
        return run_of(self._send(_Request("DELETE", _path_of(run_id), {}, None), "run"))

    def tools(self, format: Format = "openai", *, strict: bool = False) -> list[Json]:
        """The tool definitions for a chat request."""
        return list(self._send(_tools(format, strict), "tools")["tools"])

    def execute(
        self, tool_calls: Iterable[Any], format: Format = "openai", **options: Unpack[Options]
    ) -> list[Json]:
        """Runs a model's tool calls. Gives the messages to append, failures among them.

        The calls tell their format; `format` is for a model's output that may hold none.
        """
        return list(self._send(_execute(tool_calls, format, options), "messages")["messages"])

    @contextlib.contextmanager
    def stream(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, content: Any = None
    ) -> Iterator[pyqwest.SyncResponse]:
        """Any other request, with this client's address and key."""
        sent = {**(headers or {}), **self._headers}
        with self._explaining(), contextlib.ExitStack() as stack:
            for wait_s in _waits(content):
                with _passing_over_unsent(wait_s):
                    opening = self._http.stream(method, self.url + path, sent, content)
                    reply = stack.enter_context(opening)
                    break
                time.sleep(wait_s or 0)
            yield reply

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, **options: Any) -> None:
        self._transport = pyqwest.SyncHTTPTransport(**options)
        self._http = pyqwest.SyncClient(self._transport)

    def _send(self, request: _Request, expected: str) -> Json:
        if threading.current_thread() is not threading.main_thread():
            return self._exchange(request, expected)
        # The transport ignores signals while it waits, so Ctrl-C would do nothing.
        outcome: Future[Json] = Future()

        def exchange() -> None:
            try:
                outcome.set_result(self._exchange(request, expected))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=exchange, daemon=True).start()
        return outcome.result()

    def _exchange(self, request: _Request, expected: str) -> Json:
        with self.stream(*request) as reply:
            data = b"".join(reply.content)
        return answers.read(reply.status, reply.headers.get("retry-after"), data, expected)


class AsyncClient(_Base):
    """An asyncio client. Cancelling a call cancels it in the gateway and in the plugin."""

    async def call(
        self, target: str, params: Mapping[str, Any] | None = None, **options: Unpack[Options]
    ) -> Result:
        return answers.result_of(await self._send(_call(target, params, options), "result"))

    async def start(
        self, target: str, params: Mapping[str, Any] | None = None, **options: Unpack[Options]
    ) -> Run:
        return run_of(await self._send(_start(target, params, options), "run"))

    async def wait(self, run_id: str, timeout_s: float | None = None) -> Result:
        wait = Wait(timeout_s, self._timeout_s)
        while True:
            try:
                run = await self.get_run(run_id, wait_s=wait.poll_s)
            except GatewayError as error:
                pause_s = wait.pause_after(error)
            else:
                pause_s = wait.pause_after(run)
            if pause_s is None:
                return run.result()
            await asyncio.sleep(pause_s)

    async def get_run(self, run_id: str, *, wait_s: float = 0) -> Run:
        return run_of(await self._send(_get_run(run_id, wait_s), "run"))

    async def list_runs(
        self, status: Status | None = None, *, limit: int = 50, before: str | None = None
    ) -> list[Run]:
        listed = await self._send(_list_runs(status, limit, before), "runs")
        return [run_of({"run": run}) for run in listed["runs"]]

    async def approve(self, run_id: str, *, approval_id: str | None = None) -> Run:
        return run_of(await self._send(_decide(run_id, "approve", approval_id, None), "run"))

    async def reject(
        self, run_id: str, *, reason: str | None = None, approval_id: str | None = None
    ) -> Run:
        return run_of(await self._send(_decide(run_id, "reject", approval_id, reason), "run"))

    async def cancel(self, run_id: str) -> Run:
        return run_of(await self._send(_Request("DELETE", _path_of(run_id), {}, None), "run"))

    async def tools(self, format: Format = "openai", *, strict: bool = False) -> list[Json]:
        return list((await self._send(_tools(format, strict), "tools"))["tools"])

    async def execute(
        self, tool_calls: Iterable[Any], format: Format = "openai", **options: Unpack[Options]
    ) -> list[Json]:
        return list(
            (await self._send(_execute(tool_calls, format, options), "messages"))["messages"]
        )

    @contextlib.asynccontextmanager
    async def stream(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, content: Any = None
    ) -> AsyncIterator[pyqwest.Response]:
        sent = {**(headers or {}), **self._headers}
        with self._explaining():
            async with contextlib.AsyncExitStack() as stack:
                for wait_s in _waits(content):
                    with _passing_over_unsent(wait_s):
                        opening = self._open(method, self.url + path, sent, content)
                        reply = await stack.enter_async_context(opening)
                        break
                    await asyncio.sleep(wait_s or 0)
                yield reply

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _connect(self, **options: Any) -> None:
        self._transport = pyqwest.HTTPTransport(**options)
        self._open: Opener = pyqwest.Client(self._transport).stream

    async def _send(self, request: _Request, expected: str) -> Json:
        async with self.stream(*request) as reply:
            data = b"".join([chunk async for chunk in reply.content])
        return answers.read(reply.status, reply.headers.get("retry-after"), data, expected)
