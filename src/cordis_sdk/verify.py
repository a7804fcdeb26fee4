"""Decides whether a context token is to be believed."""

from collections.abc import Mapping
from typing import Any

import jwt

from cordis_protocol import rpc
from cordis_sdk.errors import CordisError


class TokenVerifier:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._secret = environ.get("CORDIS_JWT_SECRET")
        self.has_key = bool(self._secret)

    async def claims(self, token: str | None, method: str | None = None) -> dict[str, Any]:
        """The verified claims; none when there is no key to verify them with."""
        if not self._secret:
            return {}
        if not token:
            raise _refusal("is missing; call this plugin through the gateway")
        try:
            claims = jwt.decode(token, self._secret, ["HS256"], options={"require": ["exp"]})
        except jwt.ExpiredSignatureError:
            raise _refusal("has expired") from None
        except jwt.InvalidTokenError:
            raise _refusal("is not signed with this plugin's key; see `cordis secret`") from None
        if method is not None and claims.get("capability") != method:
            raise _refusal("is meant for another method")
        return claims


def _refusal(reason: str) -> CordisError:
    return CordisError(rpc.TOKEN_REFUSED, f"The context token {reason}")
