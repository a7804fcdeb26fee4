"""HTTP transports that go straight to the address given, and what their errors prove."""

import errno
import re
import socket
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
# How long a connection may be idle. An HTTP/1.1 server closes one without notice, the most eager
# after a second, and a request that crosses the close cannot be told from one that ran.
IDLE_S = {"1.1": 0.5, "auto": 1.5, "2": 90}
RESEND_WAITS_S = (0, 0.002, 0.01, 0.04)  # for a request that was turned back
# hyper says so only if it got no connection, or got the request back from one unwritten.
_UNWRITTEN = re.compile(
    r"client error \((Canceled\)|ChannelClosed\)|SendRequest\): channel closed|Connect\).*cancel)"
)
_OS_ERROR = re.compile(r"\(os error (\d+)\)$")
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_CLIENT_CERTIFICATE_REFUSED = re.compile(r"fatal alert: (\w*Certificate\w*|UnknownCA)$")
_TLS_PROBLEMS = {
    "CaUsedAsEndEntity": "its TLS certificate is marked as an authority's, as `openssl req -x509` "
    "does by default; make it again with `-addext basicConstraints=critical,CA:FALSE`",
    "UnsupportedCertVersion": "its TLS certificate is of X.509 version 1; make it again with a "
    "subjectAltName",
    "not valid for name": "its TLS certificate does not have this host in its subjectAltName",
    "certificate expired": "its TLS certificate has expired",
    "not valid yet": "its TLS certificate is not valid yet; check both clocks",
    "certificate": "its TLS certificate is not trusted; {setting} must hold the authority that "
    "signed it",
    "InvalidContentType": "it does not speak TLS; try http://",
}


def new_transport(version: str = "auto", **options: Any) -> pyqwest.HTTPTransport:
    """A transport with no proxy, redirect or decompression. "auto" is HTTP/1.1, or ALPN in TLS."""
    return pyqwest.HTTPTransport(
        http_version=_VERSIONS[version],
        **DIRECT,
        connect_timeout=None,
        pool_idle_timeout=IDLE_S[version],
        **options,
    )


def was_turned_back(error: BaseException) -> bool:
    """Whether the request certainly did not run, although the server takes connections."""
    if isinstance(error, pyqwest.StreamError):
        return error.code == pyqwest.StreamErrorCode.REFUSED_STREAM
    return isinstance(error, ConnectionAbortedError) or bool(_UNWRITTEN.match(_text(error)))


def is_out_of_resources(error: BaseException) -> bool:
    """Whether this process could not open a socket."""
    cause = _why_unconnected(error)
    return cause is not None and cause.errno in _EXHAUSTED


def refuses_client_certificate(error: BaseException) -> bool:
    """TLS 1.3 says so only after the handshake, but before the server has read a request."""
    return bool(_CLIENT_CERTIFICATE_REFUSED.search(_text(error)))


def connect_problem(error: BaseException, ca_setting: str) -> str | None:
    """Why no connection was made, if there is more to say than that the server is not there."""
    if isinstance(_why_unconnected(error), socket.gaierror):
        return "its name does not resolve"
    text = _text(error) if isinstance(error, ConnectionError) else ""
    found = (problem for sign, problem in _TLS_PROBLEMS.items() if sign in text)
    return next(found, "").format(setting=ca_setting) or None


def _why_unconnected(error: BaseException) -> OSError | None:
    """The system's error behind a failure to connect. pyqwest tells of it only in words."""
    if not isinstance(error, ConnectionError):
        return None
    if isinstance(error.__cause__, OSError):
        return error.__cause__
    if found := _OS_ERROR.search(text := _text(error)):
        return OSError(int(found[1]), text)
    return socket.gaierror() if "dns error" in text else None


def _text(error: BaseException) -> str:
    """pyqwest's words after the URL, which has no spaces but may hold any of a caller's words."""
    return str(error).partition("): ")[2]
