"""What leads an OAuth client to the issuer: resource metadata (RFC 9728) and the challenge."""

from collections.abc import Sequence
from typing import Any

from cordis_harness.config.governance import SCOPE_CLAIMS, OidcIssuer, is_protected_url

METADATA_PATH = "/.well-known/oauth-protected-resource"
RESOURCE_PATHS = ("", "/mcp")  # the gateway as a whole, and its MCP endpoint


def audiences_of(public_url: str | None) -> list[str]:
    """What an issuer puts in `aud` for a client that asked for the gateway by its URL."""
    if public_url is None:
        return []
    return [public_url + path + end for path in RESOURCE_PATHS for end in ("", "/")]


class SignIn:
    """Without a public URL and an issuer, there is no metadata and the challenge is bare."""

    def __init__(self, public_url: str | None, issuers: Sequence[OidcIssuer]) -> None:
        self._issuers = [issuer for issuer in issuers if is_protected_url(issuer.issuer)]
        self._url = public_url if self._issuers else None
        # Clients take the first issuer, which would refuse the scopes of another.
        self._scopes = scopes_of(self._issuers[0]) if self._issuers else []

    def metadata(self, resource_path: str) -> dict[str, Any] | None:
        if self._url is None:
            return None
        return {
            "resource": self._url + resource_path,
            "authorization_servers": [issuer.issuer for issuer in self._issuers],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": self._scopes} if self._scopes else {}),
        }

    def challenge(self, path: str, *, had_token: bool) -> str:
        """The `WWW-Authenticate` header of a 401."""
        if self._url is None:
            return "Bearer"
        resource_path = path.rstrip("/") if path.rstrip("/") in RESOURCE_PATHS else ""
        parameters = {
            "error": "invalid_token" if had_token else "",
            "resource_metadata": self._url + METADATA_PATH + resource_path,
            "scope": " ".join(self._scopes),
        }
        return "Bearer " + ", ".join(f'{k}="{value}"' for k, value in parameters.items() if value)


def scopes_of(issuer: OidcIssuer) -> list[str]:
    if issuer.scopes is not None:
        return list(issuer.scopes)
    usual = (
        g for g in issuer.grants if g.allow and not (g.admin or g.approver or g.acts_for_users)
    )
    return list(dict.fromkeys(grant.value for grant in usual if grant.claim in SCOPE_CLAIMS))
