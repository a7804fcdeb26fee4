"""The `openapi` backend: one call is one HTTP request."""

import asyncio
import dataclasses
import hashlib
from urllib.parse import urlsplit

from cordis_harness.backends import errors
from cordis_harness.backends.base import Health
from cordis_harness.backends.existing import ExistingBackend
from cordis_harness.backends.http import HttpClient, HttpReply
from cordis_harness.backends.offer import Offer
from cordis_harness.backends.openapi.document import Document
from cordis_harness.backends.openapi.media import JSON
from cordis_harness.backends.openapi.methods import Methods
from cordis_harness.backends.openapi.operation import Operation
from cordis_harness.backends.openapi.servers import origin_of
from cordis_harness.backends.openapi.source import DocumentSource, plain_get
from cordis_harness.config.harness import PluginSource
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.failure import Blame, Failure
from cordis_protocol import rpc
from cordis_protocol.contract import Method
from cordis_protocol.findings import ConfigError


class OpenApiBackend(ExistingBackend[Operation]):
    protocol = "openapi"

    def __init__(self, source: PluginSource, url: str, max_reply_bytes: int) -> None:
        super().__init__(source)
        if not url:
            spec = urlsplit(source.config.spec or "")
            url = f"{spec.scheme}://{spec.netloc}"
            self.address = spec.netloc.rpartition("@")[2]
        self._http = HttpClient(source, url, max_reply_bytes)
        self.credentials = self._http.credentials
        self._document = DocumentSource(source, self._http, max_reply_bytes, self._get)
        self._digest = ""
        self._outcome: Offer[Operation] | ConfigError = ConfigError()  # of the text last read
        self._last_good: Offer[Operation] | None = None
        self._was_left_waiting = False

    async def health(self) -> Health:
        """Unless the operator names a path, it only connects: any request might count as use."""
        if self._was_left_waiting:
            self._was_left_waiting = False
            self._http.connect()
        if path := self._source.config.health_check.path:
            self._was_left_waiting = True  # stays so if this fails or is cut off
            status = (await self._get(self._http, self._http.url_for(path), {})).status
            self._was_left_waiting = False
            return Health(None if 200 <= status < 300 else f"{path} answered HTTP {status}")
        _, host, port = origin_of(self._http.url)
        try:
            _, writer = await asyncio.open_connection(host, port)
        except OSError:
            return Health("The plugin cannot be reached: it does not accept connections")
        writer.close()
        return Health()

    async def call(
        self, method: Method, call: Call, credentials: Credentials, time_left_s: float
    ) -> Reply:
        operation = self._route(method)
        url, headers, body = operation.request(call.request.params)
        if body and headers["content-type"] == JSON:
            call.input_size = operation.size_of(call.request.params, body)
        headers |= call.trace_headers(self._gets_baggage)
        if credentials.token:
            headers[rpc.CONTEXT_HEADER] = credentials.token
        try:
            response = await self._http.open(operation.verb, url, headers, body, credentials, call)
            answer = await self._http.read(response, operation.verb)
        except asyncio.CancelledError:
            self._was_left_waiting = True
            raise
        if not operation.responses.is_result(answer.status):
            raise self._failure(operation, answer, credentials)
        if self.warning and operation.needs_gateways_key is not False:
            self.warning = None
        return operation.responses.reply(answer, credentials)

    async def _get(self, http: HttpClient, url: str, headers: dict[str, str]) -> HttpReply:
        """A request of the gateway's own to the service: for its document, or its health."""
        return await plain_get(http, url, headers)

    def _failure(
        self, operation: Operation, answer: HttpReply, credentials: Credentials
    ) -> Failure:
        is_our_key = operation.needs_gateways_key
        if is_our_key is None:
            is_our_key = bool(credentials.headers or credentials.secrets)
        failure = errors.service_failure(answer, credentials.redactor, is_our_key=is_our_key)
        if failure.kind == "unavailable":
            self.warning = errors.KEY_REFUSED
        if answer.status < 400:  # a redirect is about one resource, so no breaker counts it
            failure = failure.replace(blame=Blame.NOBODY)
        if headers := operation.responses.headers_of(answer, credentials):
            told = {"details": headers} if answer.status < 400 else {}  # which is what models read
            return failure.replace({"http_status": answer.status, "http_headers": headers, **told})
        return failure

    async def _read_offer(self) -> Offer[Operation]:
        try:
            if (data := await self._document.read()) is not None:
                await asyncio.to_thread(self._load, data)
            if isinstance(self._outcome, ConfigError):
                raise ConfigError(*self._outcome.findings)
        except ConfigError as error:
            if self._last_good is None:
                raise
            note = f"its last good document serves, as the new one is unusable: {error}"
            return dataclasses.replace(self._last_good, notes=(*self._last_good.notes, note))
        self._last_good = self._outcome
        return self._outcome

    def _load(self, data: bytes) -> None:
        digest = hashlib.sha256(data).hexdigest()
        if digest == self._digest:
            return
        try:
            self._outcome = self._offer_of(Document(data, self._document.name, digest))
        except ConfigError as error:
            self._outcome = ConfigError(*error.findings)  # without the frames that hold it all
        self._digest = digest

    def _offer_of(self, document: Document) -> Offer[Operation]:
        return Methods(self._source, document, self._document.servers(document)).offer()
