"""Callers who bring an access token from an OAuth or OpenID Connect issuer."""

import ssl
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlsplit

import jwt

from cordis_harness.auth.callers import BucketOf, KnownCaller
from cordis_harness.auth.token_kinds import other_kind
from cordis_harness.config.governance import (
    SCOPE_CLAIMS,
    Grant,
    OidcIssuer,
    hash_key,
    is_protected_url,
)
from cordis_harness.core.failure import Failure
from cordis_harness.core.issuers import metadata_urls
from cordis_runtime.jwks import KeysUnavailableError, RemoteKeys, fetch_json, tls_context

_LEEWAY_S = 30
_MAX_REMEMBERED = 10_000
_REMEMBER_S = 60  # so that a key which the issuer withdraws soon stops working
_MAX_NAME = 255
_RSA_ALGORITHMS = [f"{padding}{bits}" for padding in ("RS", "PS") for bits in (256, 384, 512)]
_REASONS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is meant for another audience",
    jwt.MissingRequiredClaimError: "lacks `exp` or `aud`",
}


class Issuers:
    """Raises ConfigError. Keys are taken over from `earlier`, in case their issuer is down.

    `own_audiences` are accepted from every issuer.
    """

    def __init__(
        self,
        issuers: Iterable[OidcIssuer],
        own_audiences: Sequence[str],
        bucket_of: BucketOf,
        earlier: "Issuers | None",
    ) -> None:
        self._own_audiences, self._bucket_of = own_audiences, bucket_of
        self._verified: OrderedDict[str, tuple[KnownCaller, float]] = OrderedDict()
        self._issuers: dict[str, tuple[OidcIssuer, RemoteKeys]] = {}
        for issuer in issuers:
            keys = _keys_of(issuer)
            known = earlier._issuers.get(issuer.issuer) if earlier else None
            if known and known[0].jwks_url == issuer.jwks_url:
                keys.take_over(known[1])
            self._issuers[issuer.issuer] = (issuer, keys)

    async def bearer_of(self, token: str) -> KnownCaller:
        """Raises Failure."""
        digest, now = hash_key(token), time.time()
        caller, until = self._verified.get(digest, (None, 0))
        if caller and now < until:
            return caller
        issuer, claims = await self._verify(token)
        caller = self._caller(issuer, claims)
        caller.access_token = token
        self._verified[digest] = (caller, min(int(claims["exp"]) + _LEEWAY_S, now + _REMEMBER_S))
        if len(self._verified) > _MAX_REMEMBERED:
            self._verified.popitem(last=False)
        return caller

    def caller_with(self, claims: dict[str, Any]) -> KnownCaller | None:
        """The present rights of claims that were once verified."""
        known = self._issuers.get(claims.get("iss", ""))
        try:
            return self._caller(known[0], claims) if known else None
        except Failure:
            return None

    async def _verify(self, token: str) -> tuple[OidcIssuer, dict[str, Any]]:
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
            named = unverified["payload"].get("iss")
            if not isinstance(named, str) or named not in self._issuers:
                raise _refusal("is not from a known issuer")
            issuer, keys = self._issuers[named]
            key = await keys.find(unverified["header"].get("kid"))
            if key is None:
                raise _refusal("is not signed with one of its issuer's keys")
            claims = jwt.decode(
                token,
                key.key,
                _algorithms_of(key),
                options={"require": ["exp", "aud"]},
                audience=[*issuer.audience, *self._own_audiences],
                leeway=_LEEWAY_S,
            )
            if kind := other_kind(unverified["header"], claims):
                raise _refusal(f"is {kind}; send an access token")
            return issuer, claims
        except KeysUnavailableError:
            message = "The keys of the token's issuer cannot be fetched"
            raise Failure("unavailable", message, retry_after_s=5) from None
        except (jwt.PyJWTError, TypeError, OverflowError, RecursionError) as error:
            raise _refusal(_REASONS.get(type(error), "is not valid")) from None

    def _caller(self, issuer: OidcIssuer, claims: dict[str, Any]) -> KnownCaller:
        subject = _claim(claims, issuer.name_claim)
        if not (
            isinstance(subject, str) and 0 < len(subject) <= _MAX_NAME and subject.isprintable()
        ):
            raise _refusal(f"has no usable `{issuer.name_claim}`")
        name = f"{issuer.name}:{subject}"
        granted = [grant for grant in issuer.grants if _meets(claims, grant)]
        acts_for_users = any(grant.acts_for_users for grant in granted)
        return KnownCaller(
            name,
            [*issuer.allow, *(pattern for grant in granted for pattern in grant.allow)],
            [*issuer.deny, *(pattern for grant in granted for pattern in grant.deny)],
            admin=any(grant.admin for grant in granted),
            approver=any(grant.approver for grant in granted),
            account=f"iss:{hash_key(issuer.issuer)[-16:]}",  # a subject is unique only there
            bucket=self._bucket_of(name, issuer.rate_limit),
            claims=claims,
            user=None if acts_for_users else claims.get("sub") or subject,
        )


def _keys_of(issuer: OidcIssuer) -> RemoteKeys:
    tls = tls_context(issuer.ca_cert)

    def fetch() -> Any:
        url = issuer.jwks_url or _discovered_jwks_url(issuer.issuer, tls)
        if not is_protected_url(url):
            raise ValueError("its `jwks_uri` is not an https URL")
        return fetch_json(url, tls)

    return RemoteKeys(f"the issuer {issuer.name!r}", fetch, pause_s=1)


def _discovered_jwks_url(issuer: str, tls: ssl.SSLContext) -> str:
    """From OpenID discovery, else from RFC 8414's metadata. Raises OSError or ValueError."""
    problems = []
    for url in reversed(metadata_urls(issuer)):
        try:
            metadata = fetch_json(url, tls)
            if metadata.get("issuer", issuer) != issuer:
                raise ValueError("it names another `issuer`")
            if not isinstance(metadata.get("jwks_uri"), str):
                raise ValueError("it has no `jwks_uri`")
            return str(metadata["jwks_uri"])
        except ValueError as error:
            problems.append(f"{urlsplit(url).path}: {error}")
    raise ValueError("; ".join(problems))


def _algorithms_of(key: jwt.PyJWK) -> list[str]:
    """A curve implies its algorithm. For an RSA key that names none, the library guesses one."""
    is_open = key.key_type == "RSA" and not key._jwk_data.get("alg")
    return _RSA_ALGORITHMS if is_open else [key.algorithm_name]


def _claim(claims: dict[str, Any], path: str) -> Any:
    if path in claims:  # a name may itself hold dots, as URLs do
        return claims[path]
    value: Any = claims
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _meets(claims: dict[str, Any], grant: Grant) -> bool:
    value = _claim(claims, grant.claim)
    if isinstance(value, str) and grant.claim in SCOPE_CLAIMS:
        value = value.split()
    return any(
        grant.value == (str(one).lower() if isinstance(one, int) else one)  # true and false too
        for one in (value if isinstance(value, list) else [value])
    )


def _refusal(reason: str) -> Failure:
    return Failure("unauthenticated", f"The token {reason}")
