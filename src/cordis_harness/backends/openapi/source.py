"""Where a service's document comes from, and where the operator lets its calls go."""

import asyncio
import dataclasses
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

from cordis_harness.backends.existing import FETCH_TIMEOUT_S
from cordis_harness.backends.http import HttpClient, HttpReply
from cordis_harness.backends.openapi.document import Document
from cordis_harness.backends.openapi.servers import Servers, origin_of
from cordis_harness.config.harness import PluginSource
from cordis_harness.config.plugin import is_http_url
from cordis_harness.config.policy import without
from cordis_harness.core.failure import Failure
from cordis_protocol.findings import ConfigError, read_file

_ACCEPT = {"accept": "application/json, application/yaml;q=0.9, */*;q=0.1"}
_VALIDATORS = {"etag": "if-none-match", "last-modified": "if-modified-since"}

Get = Callable[[HttpClient, str, dict[str, str]], Awaitable[HttpReply]]


async def plain_get(http: HttpClient, url: str, headers: dict[str, str]) -> HttpReply:
    return await http.send("GET", url, headers)


class DocumentSource:
    """`service` speaks to the endpoint, or else to the origin of the document's URL.

    `get` asks for the document if that is at the service, and no other host sees its credentials.
    """

    def __init__(self, source: PluginSource, service: HttpClient, max_bytes: int, get: Get) -> None:
        config = self._config = source.config
        self._service, self._get = service, get
        self._origins = {origin_of(url) for url in (*config.urls, service.url)}
        self._location = config.spec or service.url_for("/openapi.json")
        self._unless_changed: dict[str, str] = {}
        self._http: HttpClient | None = None
        self._is_at_service = False
        if is_http_url(self._location):
            self.name = Path(urlsplit(self._location).path or "/")  # the rest may hold a secret
            self._is_at_service = origin_of(self._location) in self._origins
            anonymous = dataclasses.replace(
                source, config=without(config, "headers"), client_cert=None, client_key=None
            )
            self._asker = source if self._is_at_service else anonymous
        else:
            self.name = source.directory / os.path.expanduser(self._location)
        self._max_bytes = max_bytes

    async def read(self) -> bytes | None:
        """None if its server says that it has not changed."""
        if not is_http_url(self._location):
            return await asyncio.to_thread(read_file, self.name)
        http = self._http or HttpClient(self._asker, self._location, self._max_bytes)
        self._http = None  # stays so if this fails, so that the next connection is a new one
        try:
            async with asyncio.timeout(FETCH_TIMEOUT_S):
                get = self._get if self._is_at_service else plain_get
                reply = await get(http, http.url, _ACCEPT | self._unless_changed)
        except TimeoutError:
            raise Failure("timeout", "Its OpenAPI document does not arrive in time") from None
        self._http = http
        if reply.status == 304 and self._unless_changed:
            return None
        problem = f"its OpenAPI document at {self.name} answered HTTP {reply.status}"
        if reply.status >= 500 or reply.status == 429:
            raise Failure("unavailable", problem)
        if reply.status != 200:
            raise ConfigError(f"{problem}; set `spec` to its file, or its URL after any redirect")
        self._unless_changed = {
            ask: reply.headers[told] for told, ask in _VALIDATORS.items() if told in reply.headers
        }
        return reply.body

    def servers(self, document: Document) -> Servers:
        url = self._service.url
        found_at = self._location if self._is_at_service else url
        return Servers(document, url, found_at, self._origins, has_endpoint=bool(self._config.urls))
