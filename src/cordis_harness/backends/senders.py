"""Which client sends a backend's requests: `http1` or `http2`, and pyqwest for TLS."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import pyqwest

from cordis_harness.backends import http1, http2, http_response
from cordis_protocol import sse
from cordis_runtime.transport import IDLE_S, new_transport

Response = pyqwest.Response | http_response.Response
Headers = pyqwest.Headers | http_response.Headers
Send = Callable[[str, str, Mapping[str, str], bytes | None], Awaitable[Response]]  # method, URL


def new_sender(
    url: str, version: str, *, reuses: bool = True, window: int = 0, **options: Any
) -> Send:
    """Sends requests to the origin of `url`, on connections of its own.

    `window` is for HTTP/2: how much of an answer may come before it is read.
    """
    if url.lower().startswith("http:"):
        if version == "2":
            return http2.Pool(url, IDLE_S[version], window).send
        return http1.Pool(url, IDLE_S[version] if reuses else 0).send
    if window:
        options["http2_settings"] = pyqwest.HTTP2Settings(stream_window_size=window)
    transport = new_transport(version, **options, pool_max_idle_per_host=None if reuses else 0)

    def send(
        method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Awaitable[Response]:
        return transport.execute(pyqwest.Request(method, url, pyqwest.Headers(headers), body))  # type: ignore[arg-type]

    return send


def is_stream(response: Response) -> bool:
    content_type = response.headers.get("content-type", "")
    return response.status == 200 and content_type.lower().startswith(sse.CONTENT_TYPE)


def is_http2(response: Response) -> bool:
    return getattr(response, "http_version", None) == pyqwest.HTTPVersion.HTTP2
