"""Tells an access token from the other JWTs that an issuer signs with the same keys."""

from typing import Any

_ID_TOKEN = "an ID token"
_LOGOUT_TOKEN = "a logout or event token"
_OTHER = "another kind of token"
_KINDS = {"id": _ID_TOKEN, "id_token": _ID_TOKEN, "logout": _LOGOUT_TOKEN}
_ACCESS_LABELS = ("bearer", "access", "access_token", "at")
_ONLY_IN_ID_TOKENS = frozenset(("at_hash", "c_hash", "s_hash"))
_USUAL_IN_ACCESS_TOKENS = frozenset(("scope", "scp", "client_id", "cid", "roles"))


def other_kind(header: dict[str, Any], claims: dict[str, Any]) -> str | None:
    """What the token is, if not an access token. Many issuers label neither kind."""
    if "events" in claims:
        return _LOGOUT_TOKEN
    media_type = str(header.get("typ", "")).lower().removeprefix("application/")
    labels = [
        media_type.removesuffix("+jwt"),  # RFC 9068
        str(claims.get("typ", "")).lower(),  # Keycloak
        str(claims.get("token_use", "")).lower(),  # Cognito
    ]
    labels = [label for label in labels if label not in ("", "jwt", "jose")]
    for label in labels:
        if label not in _ACCESS_LABELS:
            return _KINDS.get(label, _OTHER)
    if labels:  # which settles it: some labelled access tokens have a `nonce`
        return None
    if str(claims.get("acr")).startswith("goauthentik.io/"):
        # Authentik's access token is its ID token, `nonce` and all, with these two added.
        return None if "azp" in claims and "uid" in claims else _ID_TOKEN
    if not _ONLY_IN_ID_TOKENS.isdisjoint(claims):
        return _ID_TOKEN
    if "nonce" in claims and "scope" not in claims and "scp" not in claims:  # Azure AD B2C has both
        return _ID_TOKEN
    audience = claims["aud"] if isinstance(claims["aud"], list) else [claims["aud"]]
    tells_of_a_sign_in = "auth_time" in claims or claims.get("azp") in audience
    return _ID_TOKEN if tells_of_a_sign_in and _USUAL_IN_ACCESS_TOKENS.isdisjoint(claims) else None
