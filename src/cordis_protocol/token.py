"""The context token: a JWT that the gateway signs and a plugin verifies."""

import binascii
import hashlib
import hmac
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cordis_protocol import json_codec

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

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


def eddsa_signer(key: "Ed25519PrivateKey", plugin: str) -> Signer:
    """One key signs for every plugin, so the header says which of them may accept the token."""
    fields = {"alg": "EdDSA", "typ": "JWT", "kid": public_jwk(key)["kid"], "plugin": plugin}
    header = base64url(json_codec.encode(fields)) + b"."

    def sign(claims: dict[str, Any]) -> str:
        message = header + base64url(json_codec.encode(claims))
        return (message + b"." + base64url(key.sign(message))).decode()

    return sign


def public_jwk(key: "Ed25519PrivateKey") -> dict[str, str]:
    """Its `kid` is the thumbprint of RFC 7638."""
    point = base64url(key.public_key().public_bytes_raw()).decode()
    jwk = {"crv": "Ed25519", "kty": "OKP", "x": point}
    thumbprint = base64url(hashlib.sha256(json_codec.encode_sorted(jwk)).digest()).decode()
    return jwk | {"kid": thumbprint, "alg": "EdDSA", "use": "sig"}
