"""The plugin under test, reached through the gateway's own backend and with its tokens."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from cordis_harness.backends.http import HttpReply
from cordis_harness.backends.native import NativeBackend
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.core.call import Call, CallRequest, Name
from cordis_harness.core.failure import Failure, violation
from cordis_harness.core.principal import Caller
from cordis_harness.policies.claims import Issuer, intent_hash
from cordis_protocol import json_codec, rpc, token
from cordis_protocol.contract import Contract, Method
from cordis_protocol.names import shorten

T = TypeVar("T")

PATIENCE_S = 10  # for any request that runs no handler
_DEFAULT_TIMEOUT_MS = 30_000
_MAX_REPLY = 64 << 20
_CALLER = Caller("cordis-test")


@dataclass(frozen=True)
class Options:
    directory: Path | None = None
    url: str | None = None
    command: tuple[str, ...] = ()
    environment: dict[str, str] | None = None  # of a plugin that the tester starts
    secret: str | None = None  # of a plugin at `url`
    ca_cert: bytes | None = None
    context: dict[str, Any] | None = None
    allow_writes: bool = False
    method: str | None = None
    params: dict[str, Any] | None = None
    only: str = ""
    seed: int = 0
    count: int = 40
    timeout_ms: int | None = None


@dataclass(frozen=True)
class Answer:
    seconds: float
    value: Any = None
    failure: Failure | None = None

    def __str__(self) -> str:
        if self.failure is None:
            return shown(self.value)
        if self.failure.kind != "plugin_error":
            return self.failure.message
        status = self.failure.data.get("http_status")
        code = f"HTTP {status}" if status else f"error {self.failure.code}"
        return f"{code} ({shorten(self.failure.message)})"


class Subject:
    """Its methods block, since the search for inputs cannot await."""

    contract: Contract  # once it has been read

    def __init__(self, options: Options, runner: asyncio.Runner, url: str, secret: str) -> None:
        self.options = options
        self.url = url
        self.secret = secret
        self.exchange = ""
        # By method: the valid calls that succeeded.
        self.successes: defaultdict[str, list[tuple[dict[str, Any], float]]] = defaultdict(list)
        self._runner = runner
        self.connect(None)

    def connect(self, contract: Contract | None) -> None:
        config = PluginConfig(name="plugin")
        source = PluginSource(config, Path(), contract, self.options.ca_cert)
        self.backend = NativeBackend(source, self.url, _MAX_REPLY)

    @property
    def speaks_jsonrpc(self) -> bool:
        return self.backend.protocol == "jsonrpc"

    def may_run(self, method: Method) -> bool:
        """A plugin that was already running may hold real data."""
        return bool(method.spec.idempotent or self.options.allow_writes or not self.options.url)

    def timeout_s(self, method: Method) -> float:
        return (self.options.timeout_ms or method.spec.timeout_ms or _DEFAULT_TIMEOUT_MS) / 1000

    def wait(self, work: Awaitable[T], seconds: float = PATIENCE_S) -> T:
        """Raises Failure, also when the time is up."""

        async def timed() -> T:
            try:
                async with asyncio.timeout(seconds):
                    return await work
            except TimeoutError:
                raise Failure("timeout", f"No answer came within {seconds:g} s") from None

        return self._runner.run(timed())

    def token(self, method: Method, *, secret: str | None = None, **changed: Any) -> str:
        sign = token.hs256_signer(secret or self.secret)
        issuer = Issuer(lambda claims: sign(claims | changed), intent_hash)
        return issuer.minter(method)(self._new_call(method, {}).request)

    def send(
        self, method: Method, params: dict[str, Any], signed: str | None, time_left_s: float
    ) -> Awaitable[Any]:
        credentials = self.backend.credentials.with_token(signed)
        return self.backend.call(method, self._new_call(method, params), credentials, time_left_s)

    def call(
        self,
        method: Method,
        params: dict[str, Any],
        *,
        signed: str | None = None,
        told_s: float | None = None,
    ) -> Answer:
        """`signed` replaces the proper token, and `told_s` the time that the plugin is given."""
        signed = self.token(method) if signed is None else signed
        limit, started = self.timeout_s(method), time.monotonic()
        try:
            value = self.wait(self.send(method, params, signed, told_s or limit), limit).value
            if problem := method.output_problem(value):
                raise violation(str(problem), problem.path)
            answer = Answer(time.monotonic() - started, value)
        except Failure as failure:
            answer = Answer(time.monotonic() - started, failure=failure)
        self.exchange = f"{shown(params)} -> {answer}"
        return answer

    def post(self, body: bytes, signed: str) -> HttpReply:
        """Any bytes, to where calls go."""
        reply = self.wait(self.backend.http.send("POST", *self.call_address(signed), body))
        sent, answered = (shorten(data.decode(errors="replace")) for data in (body, reply.body))
        self.exchange = f"{sent} -> HTTP {reply.status} {answered}"
        return reply

    def call_address(self, signed: str) -> tuple[str, dict[str, str]]:
        http, headers = self.backend.http, {"content-type": "application/json"}
        if self.speaks_jsonrpc:
            return http.url, headers | {rpc.CONTEXT_HEADER: signed}
        return http.url_for("/execute", f"context_token={signed}"), headers

    def request(self, verb: str, path: str, query: str = "") -> HttpReply:
        http = self.backend.http
        body = b"" if verb == "POST" else None
        return self.wait(http.send(verb, http.url_for(path, query), body=body))

    def _new_call(self, method: Method, params: dict[str, Any]) -> Call:
        needed = {
            "user_id" if name == "user_id_hash" else name: "test"
            for name in method.spec.required_context_fields
            if name != "required_output_format"
        }
        context = needed | (self.options.context or {})
        request = CallRequest(Name("method", None), params, _CALLER.principal(context), context)
        return Call(request, _CALLER, time.monotonic())


def shown(value: Any) -> str:
    return shorten(json_codec.encode(value).decode(), 300)
