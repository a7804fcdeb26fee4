"""JSON over HTTP to whichever of a cluster's servers answers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import urlencode

import pyqwest

from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError, read_file
from cordis_protocol.names import shorten
from cordis_runtime.cluster.access import ServerAccess, address_of, read_pem
from cordis_runtime.http import MAX_BODY_BYTES
from cordis_runtime.outgoing import USER_AGENT, split_login
from cordis_runtime.transport import (
    TRANSPORT_ERRORS,
    connect_problem,
    new_transport,
    refuses_client_certificate,
)

TIMEOUT_S = 3


class ServerError(OSError):
    """A failed request. Its text holds no secret, and `status` is None without an answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Whether the server said no, and so certainly changed nothing."""
        return self.status is not None and self.status < 500


class Client:
    """A JSON client with failover. Raises ConfigError when made, and ServerError when used."""

    def __init__(self, access: ServerAccess) -> None:
        self._access = access
        self._current = 0
        self.session: str | None = None  # an Authorization header that a login gave
        self._tls = {
            "tls_ca_cert": read_pem(access.ca_cert),
            "tls_cert": read_pem(access.client_cert),
            "tls_key": read_pem(access.client_key),
            "tls_include_system_certs": not access.ca_cert
            and any(url.startswith("https") for url in access.endpoints),
        }
        self._authorization()
        try:
            self._transport = new_transport("1.1", **self._tls)
        except (ValueError, RuntimeError):
            raise ConfigError("a TLS certificate or key is not usable") from None

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, Any] | None = None,
        timeout_s: float = TIMEOUT_S,
    ) -> tuple[Any, pyqwest.Headers]:
        """Gives the answer's JSON, or None if it is empty, and its headers."""
        async with self._exchange(method, path, body, query, timeout_s) as response:
            data = await _read(response)
            return json_codec.decode(data) if data else None, response.headers

    @contextlib.asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, Any] | None = None,
        *,
        timeout_s: float,
    ) -> AsyncIterator[AsyncIterator[Any]]:
        """Streams an answer of one JSON value a line. The timeout covers the whole block."""
        async with self._exchange(method, path, body, query, timeout_s) as response:
            yield _json_lines(response)

    @contextlib.asynccontextmanager
    async def _exchange(
        self, method: str, path: str, body: Any, query: Mapping[str, Any] | None, timeout_s: float
    ) -> AsyncIterator[pyqwest.Response]:
        index = self._current
        endpoint, login = split_login(self._access.endpoints[index])
        url = endpoint.rstrip("/") + path + (f"?{urlencode(query)}" if query else "")
        content = None if body is None else json_codec.encode(body)
        status = None
        try:
            headers = pyqwest.Headers((USER_AGENT | login | self._authorization()).items())
            async with (
                asyncio.timeout(timeout_s),
                await self._transport.execute(
                    pyqwest.Request(method, url, headers, content)
                ) as response,
            ):
                if response.status == 200:
                    yield response
                    return
                status = response.status
                problem = f"answered HTTP {status}: {self._quote(await _read(response))}"
        except ServerError:
            raise
        except TimeoutError:
            problem = "does not answer in time"
        except json_codec.JsonError:
            problem = "does not answer with JSON"
        except ConfigError as error:
            problem = f"was not asked: {error}"
        except TRANSPORT_ERRORS as error:  # their text holds the URL
            cause = connect_problem(error, "`ca_cert`")
            problem = f"cannot be reached: {cause}" if cause else "cannot be reached"
            if refuses_client_certificate(error):
                problem = "wants a client certificate that it trusts; see `client_cert`"
        if status is None or status >= 500:
            self._current = (index + 1) % len(self._access.endpoints)
        raise ServerError(f"{address_of(endpoint)} {problem}", status)

    def _authorization(self) -> dict[str, str]:
        file = self._access.token_file
        text = read_file(file).decode("utf-8-sig", "replace") if file else self._access.token
        token = (text or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ConfigError("the token holds a character that HTTP does not allow")
        value = self.session or (token and f"Bearer {token}")
        return {"authorization": value} if value else {}

    def _quote(self, body: bytes) -> str:
        text = body.decode(errors="replace").strip()
        with contextlib.suppress(json_codec.JsonError, KeyError, TypeError):
            text = str(json_codec.decode(body)["message"])
        for value in self._authorization().values():
            text = text.replace(value.removeprefix("Bearer "), "[redacted]")
        return shorten(text)


async def _read(response: pyqwest.Response) -> bytes:
    data = bytearray()
    async for chunk in response.content:
        _add(data, chunk)
    return bytes(data)


async def _json_lines(response: pyqwest.Response) -> AsyncIterator[Any]:
    pending = bytearray()
    async for chunk in response.content:
        _add(pending, chunk)
        if pending.find(b"\n", -len(chunk)) >= 0:
            *lines, pending = pending.split(b"\n")
            for line in filter(None, lines):
                yield json_codec.decode(bytes(line))


def _add(data: bytearray, chunk: bytes | bytearray | memoryview) -> None:
    data += chunk
    if len(data) > MAX_BODY_BYTES:
        raise ServerError(f"an answer is larger than the limit of {MAX_BODY_BYTES} bytes")
