"""Verifies context tokens."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jwt

from cordis_protocol import json_codec, rpc
from cordis_protocol.findings import ConfigError
from cordis_protocol.token import hs256_reader
from cordis_runtime import jwks
from cordis_sdk.errors import CordisError

_NOT_OURS = "is not signed with this plugin's key; see `cordis secret`"


class TokenVerifier:
    """Verifies with HS256 secrets, the gateway's public keys, or both. Raises ConfigError."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        names = ("CORDIS_JWT_SECRET", "CORDIS_JWT_SECRET_NEXT")
        self._secrets = [environ[name] for name in names if environ.get(name)]
        self._read_usual = hs256_reader(self._secrets[0]) if self._secrets else lambda _: None
        self._plugin = environ.get("CORDIS_PLUGIN_NAME")
        self._given: jwks.PublicKeys = {}
        self._remote: jwks.RemoteKeys | None = None
        wants_public_keys = environ.get("CORDIS_JWKS") or environ.get("CORDIS_JWKS_URL")
        if wants_public_keys and not jwt.algorithms.has_crypto:
            raise ConfigError(
                "EdDSA tokens need a library: add pyjwt[crypto] to the plugin's requirements"
            )
        if text := environ.get("CORDIS_JWKS"):
            try:
                self._given = jwks.public_keys(json_codec.decode(text.encode()))
            except ValueError as error:
                raise ConfigError(f"CORDIS_JWKS: {error}") from None
        if url := environ.get("CORDIS_JWKS_URL"):
            ca_cert = environ.get("CORDIS_CA_CERT")
            tls = jwks.tls_context(Path(ca_cert) if ca_cert else None)
            self._remote = jwks.RemoteKeys(
                "the gateway", lambda: jwks.fetch_json(url, tls), pause_s=0.1
            )
        self._has_public_keys = bool(wants_public_keys)
        if self._has_public_keys and not self._plugin:
            raise ConfigError(
                "set CORDIS_PLUGIN_NAME to this plugin's name in the gateway's config"
            )
        self.has_key = bool(self._secrets) or self._has_public_keys

    async def claims(self, token: str | None, method: str | None = None) -> dict[str, Any]:
        """The verified claims; none when there is no key to verify them with."""
        if not self.has_key:
            return {}
        if not token:
            raise _refusal("is missing; call this plugin through the gateway")
        try:
            claims = self._read_usual(token) or await self._decode(token)
        except jwt.ExpiredSignatureError:
            raise _refusal("has expired") from None
        except jwks.KeysUnavailableError:
            raise _refusal("cannot be checked: CORDIS_JWKS_URL does not answer") from None
        except (jwt.PyJWTError, RecursionError):
            raise _refusal(_NOT_OURS) from None
        if method is not None and claims.get("capability") != method:
            raise _refusal("is meant for another method")
        return claims

    async def _decode(self, token: str) -> dict[str, Any]:
        header = jwt.get_unverified_header(token) if self._has_public_keys else {}
        if header.get("alg") == "EdDSA":
            kid = header.get("kid")
            key = self._given.get(kid) or (self._remote and await self._remote.find(kid))
            if not key:
                raise _refusal("is not signed with one of the gateway's keys")
            if header.get("plugin") != self._plugin:
                raise _refusal("is meant for another plugin; see CORDIS_PLUGIN_NAME")
            return jwt.decode(token, key, ["EdDSA"], options={"require": ["exp"]})
        for secret in self._secrets:
            try:
                return jwt.decode(token, secret, ["HS256"], options={"require": ["exp"]})
            except jwt.InvalidSignatureError:
                continue
        raise _refusal(_NOT_OURS)


def _refusal(reason: str) -> CordisError:
    return CordisError(rpc.TOKEN_REFUSED, f"The context token {reason}")
