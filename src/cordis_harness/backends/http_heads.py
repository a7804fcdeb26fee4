"""The heads of HTTP messages: writing a request's, and mending an HTTP/1.1 answer's."""

import contextlib
import re
from collections.abc import Mapping
from urllib.parse import quote, urljoin, urlsplit

_CONTROLS = bytes((*range(9), *range(10, 32), 127))
_PLAIN_URL = re.compile(r"http://[^/?#]*+(/[!$-;=?-\[\]_a-z|~]*+)").fullmatch
_SAFE_IN_TARGET = "!$%&'()*+,/:;=?@[]|"
_LENGTHS = re.compile(rb"^content-length:(.*)\n", re.IGNORECASE | re.MULTILINE)
_NO_CODING = re.compile(rb"^transfer-encoding:[ \t]*+(identity[ \t]*)?\r?\n", _LENGTHS.flags)
_WITHOUT_BODY = ("GET", "HEAD", "DELETE", "OPTIONS")


def request_head(
    host: str, method: str, url: str, headers: Mapping[str, str], body: bytes | None
) -> bytes:
    """Raises ValueError for a header that would end early."""
    fields = fields_of(host, method, headers, body)
    lines = "\r\n".join(map(": ".join, fields.items()))
    head = f"{method} {target_of(url)} HTTP/1.1\r\n{lines}\r\n\r\n".encode()
    if len(head) - len(head.translate(None, _CONTROLS)) != 2 * len(fields) + 4:
        raise ValueError("a header holds a control character")
    return head


def fields_of(
    host: str, method: str, headers: Mapping[str, str], body: bytes | None
) -> dict[str, str]:
    fields = {"host": host, "accept": "*/*", **headers}
    if body or method not in _WITHOUT_BODY:
        fields.setdefault("content-length", str(len(body or b"")))
    return fields


def host_header(name: str, port: int) -> str:
    with contextlib.suppress(UnicodeError):  # such a name does not resolve either
        name = name.encode("idna").decode()
    name = f"[{name.partition('%')[0]}]" if ":" in name else name
    return name if port == 80 else f"{name}:{port}"


def target_of(url: str) -> str:
    """The URL's path and query as a request line has them: escaped, and with no dot segments."""
    if (plain := _PLAIN_URL(url)) and "/." not in url:
        return plain[1]
    parts = urlsplit(url)
    path = parts.path or "/"
    if not {".", ".."}.isdisjoint(path.split("/")):
        path = urlsplit(urljoin("http://host/", f".{path}")).path
    return quote(f"{path}?{parts.query}" if parts.query else path, _SAFE_IN_TARGET)


def mended(head: bytes) -> bytes:
    """With a repeated length said once, and no transfer coding that stands for none."""
    head = _NO_CODING.sub(b"", head)
    lengths = {length.strip() for length in b",".join(_LENGTHS.findall(head)).split(b",")}
    if len(lengths) == 1 and (length := lengths.pop()):
        return _LENGTHS.sub(b"", head) + b"content-length: %b\r\n" % length
    return head
