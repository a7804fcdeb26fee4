"""Writes a `multipart/form-data` body."""

import re
import secrets
from collections.abc import Iterable

MEDIA_TYPE = "multipart/form-data"
_ESCAPED_IN_A_NAME = re.compile(r'["\\\x00-\x1f\x7f]')

Part = tuple[str, str, bytes]  # its name, whatever follows that in its head, and its content


def encode(parts: Iterable[Part]) -> tuple[str, bytes]:
    """The content type and the body."""
    boundary = secrets.token_hex(16)
    pieces = []
    for name, head, data in parts:
        disposition = f'Content-Disposition: form-data; name="{escaped(name)}"'
        pieces += [f"--{boundary}\r\n{disposition}{head}\r\n\r\n".encode(), data, b"\r\n"]
    pieces.append(f"--{boundary}--\r\n".encode())
    return f"{MEDIA_TYPE}; boundary={boundary}", b"".join(pieces)


def escaped(name: str) -> str:
    return _ESCAPED_IN_A_NAME.sub(lambda found: f"%{ord(found[0]):02X}", name)
