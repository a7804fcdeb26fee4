"""The context token: a JWT that the gateway signs and a plugin verifies."""

import base64
import binascii
import hashlib
import hmac
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from cordis_protocol import json_codec

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

LIFETIME_S = 15 * 60
_NEVER_ISSUED = ("iat", "nbf", "iss", "sub", "aud", "jti")
ISSUED_CLAIMS = frozenset(
    {"trace_id", "caller", "capability", "user_intent_hash", "user_id_hash", "intent_trace", "exp"}
)
GATEWAY_CLAIMS = ISSUED_CLAIMS.union(_NEVER_ISSUED)

Signer = Callable[[dict[str, Any]], str]

_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_URL_UNSAFE = bytes.maketrans(b"-_", b"+/")
_HS256_HEADER = base64.urlsafe_b64encode(b'{"alg":"HS256","typ":"JWT"}') + b"."
_decode_claims = msgspec.json.Decoder(dict[str, Any]).decode


def base64url(data: bytes) -> bytes:
    return binascii.b2a_base64(data).translate(_URL_SAFE).rstrip(b"=\n")


def _hs256(secret: str) -> Callable[[bytes], bytes]:
    """From an encoded payload to its token. A prepared HMAC takes a tenth of PyJWT's time."""
    prepared = hmac.new(secret.encode(), _HS256_HEADER, hashlib.sha256)

    def seal(payload: bytes) -> bytes:
        mac = prepared.copy()
        mac.update(payload)
        return b"%b%b.%b" % (_HS256_HEADER, payload, base64url(mac.digest()))

    return seal


def hs256_signer(secret: str) -> Signer:
    seal = _hs256(secret)
    return lambda claims: seal(base64url(json_codec.encode(claims))).decode()


def hs256_reader(secret: str) -> Callable[[str], dict[str, Any] | None]:
    """Gives the claims of a live token exactly as `hs256_signer` makes them, and else None."""
    seal = _hs256(secret)

    def read(token: str) -> dict[str, Any] | None:
        given = token.encode(errors="replace")
        payload = given[len(_HS256_HEADER) : given.rfind(b".")]
        if not hmac.compare_digest(seal(payload), given):
            return None
        try:
            claims = _decode_claims(binascii.a2b_base64(payload.translate(_URL_UNSAFE) + b"=="))
        except ValueError:
            return None
        expiry = claims.get("exp")
        is_live = type(expiry) is int and expiry > time.time()
        return claims if is_live and claims.keys().isdisjoint(_NEVER_ISSUED) else None

    return read


def eddsa_signer(key: "Ed25519PrivateKey", plugin: str) -> Signer:
    """An EdDSA signer. One key signs for all plugins, so the header names the one it is for."""
    fields = {"alg": "EdDSA", "typ": "JWT", "kid": public_jwk(key)["kid"], "plugin": plugin}
    header = base64url(json_codec.encode(fields)) + b"."

    def sign(claims: dict[str, Any]) -> str:
        message = header + base64url(json_codec.encode(claims))
        return (message + b"." + base64url(key.sign(message))).decode()

    return sign


def public_jwk(key: "Ed25519PrivateKey") -> dict[str, str]:
    """The public key as a JWK, whose `kid` is the thumbprint of RFC 7638."""
    point = base64url(key.public_key().public_bytes_raw()).decode()
    jwk = {"crv": "Ed25519", "kty": "OKP", "x": point}
    thumbprint = base64url(hashlib.sha256(json_codec.encode_sorted(jwk)).digest()).decode()
    return jwk | {"kid": thumbprint, "alg": "EdDSA", "use": "sig"}
