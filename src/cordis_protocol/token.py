"""The context token: a JWT that the gateway signs and a plugin verifies."""

import binascii
import hashlib
import hmac
from collections.abc import Callable
from typing import Any

from cordis_protocol import json_codec

LIFETIME_S = 15 * 60
GATEWAY_CLAIMS = frozenset(
    {"trace_id", "caller", "capability", "user_intent_hash", "user_id_hash", "intent_trace"}
    | {"exp", "iat", "nbf", "iss", "sub", "aud", "jti"}
)

Signer = Callable[[dict[str, Any]], str]

_URL_SAFE = bytes.maketrans(b"+/", b"-_")


def base64url(data: bytes) -> bytes:
    return binascii.b2a_base64(data, newline=False).translate(_URL_SAFE, b"=")


def hs256_signer(secret: str) -> Signer:
    """A fixed header and a prepared HMAC: PyJWT would take ten times as long on every call."""
    header = base64url(b'{"alg":"HS256","typ":"JWT"}') + b"."
    prepared = hmac.new(secret.encode(), header, hashlib.sha256)

    def sign(claims: dict[str, Any]) -> str:
        payload = base64url(json_codec.encode(claims))
        mac = prepared.copy()
        mac.update(payload)
        return (header + payload + b"." + base64url(mac.digest())).decode()

    return sign
