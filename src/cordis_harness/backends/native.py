"""A plugin that speaks one of Cordis's own protocols: finding out which, and what they share."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable
from urllib.parse import urlencode

import msgspec

from cordis_harness.backends import capability, jsonrpc
from cordis_harness.backends.base import Backend, Health
from cordis_harness.backends.http import HttpClient, HttpReply, NoSocketError, UnreachableError
from cordis_harness.backends.loose import text_of
from cordis_harness.config.harness import PluginSource
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.failure import Failure
from cordis_protocol import json_codec
from cordis_protocol.contract import Contract, Method
from cordis_protocol.findings import ConfigError
from cordis_runtime.worker import Worker

_NOT_SERVED = (404, 405, 501)
_WRONG_VERSION = (426, 505)
_HANGING_S = 0.45

_LONG_DESCRIPTION = 32 << 10  # bytes
_reader = Worker("cordis-describe")  # several would pass the interpreter's lock among themselves


class NativeBackend(Backend):
    def __init__(self, source: PluginSource, url: str, max_reply_bytes: int) -> None:
        self._source = source
        self.http = HttpClient(source, url, max_reply_bytes)
        self.credentials = self.http.credentials
        self._negotiated = False
        self._explains = True
        self._described: tuple[bytes, Contract] | None = None
        self._reading: tuple[bytes, asyncio.Future[Contract]] | None = None
        self._configured = source.config.protocol or (
            source.contract and source.contract.spec.protocol
        )
        self._use_protocol(self._configured or "jsonrpc")

    async def describe(self) -> Contract:
        self._explains = True
        contract = pinned = self._source.contract
        if contract and self._configured:
            await self._negotiate_http_version()
        else:
            reply = await self._get("/describe")
            is_passing = reply.status in (408, 429) or (reply.status >= 500 and reply.status != 501)
            if is_passing or (self._described and reply.status != 200):
                raise Failure("unavailable", f"/describe answered HTTP {reply.status}")
            digest = hashlib.sha256(reply.body).digest()
            if contract is None and self._described and self._described[0] == digest:
                return self._described[1]
            contract = contract or await self._described_by(reply, digest)
            said = reply.json_object().get("protocol") if pinned else contract.spec.protocol
            says_jsonrpc = reply.status != 200 or said == "jsonrpc"
            self._use_protocol(self._configured or ("jsonrpc" if says_jsonrpc else "capability"))
        if self.protocol == "jsonrpc":
            contract.require_fit_for_jsonrpc()
        if not self._source.contract:
            self._described = (digest, contract)
        return contract

    async def health(self) -> Health:
        reply = await self._get("/health")
        if reply.status != 200:
            return Health(f"/health answered HTTP {reply.status}")
        body = reply.json_object()
        status, metrics = body.get("status"), body.get("metrics")
        said = status.upper() if isinstance(status, str) else None
        if said == "DOWN":
            return Health("/health says DOWN")
        if said not in ("UP", "OK", "HEALTHY") or not isinstance(metrics, dict | None):
            return Health('/health must answer {"status": "UP" or "DOWN", "metrics": {...}}')
        return Health(None, metrics or {})

    def call(
        self, method: Method, call: Call, credentials: Credentials, time_left_s: float
    ) -> Awaitable[Reply]:
        return self._wire.call(method, call, credentials, time_left_s)

    async def explain(self, error_code: str, call: Call, credentials: Credentials) -> str | None:
        if not self._explains:
            return None
        query = urlencode({"error_code": error_code, "context_token": credentials.token or ""})
        url, asked = self.http.url_for("/handle_error", query), time.monotonic()
        try:
            brief = msgspec.structs.replace(call, short_deadline=True)
            reply = await self.http.send("POST", url, None, b"", credentials, brief)
        finally:  # one that hangs is left alone until the next /describe
            self._explains = time.monotonic() - asked < _HANGING_S
        self._explains &= reply.status not in _NOT_SERVED
        return text_of(reply.json_object().get("user_message")) if reply.status == 200 else None

    async def close(self) -> None:
        """Connections close with the client, once the last call on them has ended."""

    async def _described_by(self, reply: HttpReply, digest: bytes) -> Contract:
        """A long one is read in a thread. If the check runs out of time, the next takes it up."""
        if len(reply.body) < _LONG_DESCRIPTION or reply.status != 200:
            return _read_description(reply)
        if self._reading is None or self._reading[0] != digest:
            self._reading = digest, _reader.run(_read_description, reply)
        reading = self._reading[1]
        try:
            return await asyncio.shield(reading)
        finally:
            if reading.done():
                self._reading = None

    def _use_protocol(self, protocol: str) -> None:
        self.protocol = protocol
        wire = jsonrpc.Wire if protocol == "jsonrpc" else capability.Wire
        self._wire = wire(self.http, self._source.gets_baggage)

    async def _get(self, path: str) -> HttpReply:
        await self._negotiate_http_version()
        self._negotiated = False  # stays so if this fails or is cut off
        reply = await self.http.send("GET", self.http.url_for(path))
        self._negotiated = True
        return reply

    async def _negotiate_http_version(self) -> None:
        """Plain HTTP has no negotiation, so the versions are tried in turn.

        HTTP/1.1 is cheaper, but a server that stops may lose a request that HTTP/2 would turn back.
        So it comes first only for the gateway's own processes, which it drains before they stop.
        """
        if self._negotiated:
            return
        config = self._source.config
        version: str = config.http_version
        if version == "auto" and not self.http.is_tls:
            version, other = ("1.1", "2") if config.is_local else ("2", "1.1")
            try:
                is_spoken = await self._probe(version) not in _WRONG_VERSION
            except (UnreachableError, NoSocketError):
                raise
            except Failure:
                is_spoken = False
            if not is_spoken:
                await self._probe(version := other)
        self.http.connect(version)
        self._negotiated = True

    async def _probe(self, version: str) -> int:
        """The status of an answer in this version, on a connection of its own. Raises Failure."""
        probe = HttpClient(self._source, self.http.url, 0)
        probe.connect(version)
        return (await probe.send("HEAD", probe.url_for("/"))).status


def _read_description(reply: HttpReply) -> Contract:
    if reply.status != 200:
        raise ConfigError(f"/describe answered HTTP {reply.status}; serve it, or set `contract`")
    try:
        return Contract.from_json(reply.body)
    except (json_codec.JsonError, ConfigError) as error:
        raise ConfigError(f"/describe is not a valid contract: {error}") from None
