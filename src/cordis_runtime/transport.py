"""HTTP transports that go straight to the address that they are given."""

from typing import Any

import pyqwest

DIRECT: dict[str, Any] = {
    # The only way to make the client ignore HTTP_PROXY: a proxy that applies to nothing.
    "proxy": pyqwest.Proxy("http://127.0.0.1:1", no_proxy="*,0.0.0.0/0,::/0"),
    "follow_redirects": False,
    "enable_gzip": False,
    "enable_brotli": False,
    "enable_zstd": False,
    "enable_otel": False,
    "use_system_dns": True,
}
_VERSIONS = {"1.1": pyqwest.HTTPVersion.HTTP1, "2": pyqwest.HTTPVersion.HTTP2, "auto": None}
TRANSPORT_ERRORS = (
    OSError,
    pyqwest.ReadError,
    pyqwest.WriteError,
    pyqwest.StreamError,
    pyqwest.RemoteProtocolError,
    RuntimeError,
)


def new_transport(version: str = "auto", **options: Any) -> pyqwest.HTTPTransport:
    """A transport with no proxy, redirect or decompression. "auto" is HTTP/1.1, or ALPN in TLS."""
    return pyqwest.HTTPTransport(
        http_version=_VERSIONS[version],
        **DIRECT,
        connect_timeout=None,
        # Below the keep-alive of common servers, or a call could be sent into a closing socket.
        pool_idle_timeout=90 if version == "2" else 1.5,
        **options,
    )
