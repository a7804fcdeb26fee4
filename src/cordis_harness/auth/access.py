"""The one check that every request passes: who is it, and may they use this route?"""

import enum
import functools
import logging
import re
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from cordis_harness.auth.callers import BucketOf, CommonRights, KnownCaller, holder_of
from cordis_harness.auth.keys import KEY_PREFIX, admin_key
from cordis_harness.auth.managed import ManagedKeys
from cordis_harness.auth.sign_in import SignIn, audiences_of
from cordis_harness.config.governance import ADMIN_WITH_DENY, FILE_ACCOUNT, TO_KEEP_STATE, hash_key
from cordis_harness.config.harness import Config
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import LOCAL, Caller, Principal
from cordis_protocol.findings import raise_faults
from cordis_runtime.http import Request, is_loopback

if TYPE_CHECKING:
    from cordis_harness.auth.oidc import Issuers

log = logging.getLogger("cordis.auth")

# What proxies, tunnels and their sign-in pages add, by family. No client sends one of its own.
_PROXY_HEADER = re.compile(
    r"""
    via | cdn-loop | front-end-https | x-(url-)?scheme | x-varnish | remote-(user|addr)
    | .*forwarded.* | .*(real|client|connecting|originating|remote)-?ip
    | x-(original|envoy|arr|azure|auth-request|authentik|pomerium|amzn-oidc|goog-iap)-.*
    | (cf|cloudfront|fastly|fly|tailscale)-.*
    """,
    re.VERBOSE,
)
_HTTP_1_0 = "1"  # as the server names it


class Access(enum.Enum):
    OPEN = enum.auto()  # anyone
    CALL = enum.auto()  # any caller; handlers show and serve only what the caller may use
    METRICS = enum.auto()
    APPROVE = enum.auto()  # for approvers too
    OPERATE = enum.auto()  # reading an operator's data
    CHANGE = enum.auto()  # always needs an admin key


class Gate:
    """Authenticates requests under one configuration. `earlier` is the gate that it replaces."""

    def __init__(
        self,
        config: Config,
        bucket_of: BucketOf,
        managed: ManagedKeys,
        earlier: "Gate | None" = None,
    ) -> None:
        """Raises ConfigError."""
        settings = config.settings
        self._managed = managed
        self._origins = {_as_browsers_send(o) for o in settings.server.cors_allowed_origins}
        public_url = settings.server.base_url
        self._public_origin = public_url and _as_browsers_send("/".join(public_url.split("/")[:3]))
        self.sign_in = SignIn(public_url, settings.auth.oidc if settings.auth else ())
        self._issuers: Issuers | None = None
        if settings.auth and settings.auth.oidc:
            from cordis_harness.auth import oidc  # it is slow to import

            known = earlier._issuers if earlier else None
            self._issuers = oidc.Issuers(
                settings.auth.oidc, audiences_of(public_url), bucket_of, known
            )
        keys = settings.auth.keys if settings.auth else ()
        self._accounts = settings.auth.accounts() if settings.auth else {}
        taken = {holder.name for holder in managed.holders.values()}
        raise_faults(
            config.file.finding(("auth", "keys", n, "name"), "a managed key has this name")
            for n, key in enumerate(keys)
            if key.name in taken
        )
        self.names = {key.name for key in keys} | {LOCAL.name}  # no managed key may have them
        # Looking up a hash leaks nothing about a key through timing.
        self._callers = {k.digest: holder_of(k, bucket_of, self._accounts[k.name]) for k in keys}
        is_published = public_url and not _names_this_machine(urlsplit(public_url).netloc)
        self._is_keyless = (
            settings.auth is None and is_loopback(settings.server.host) and not is_published
        )
        if settings.auth is None:
            admin = KnownCaller("admin", ["*"], admin=True)
            self._callers[hash_key(admin_key(config.data_dir))] = admin
            self.names.add(admin.name)
        for name, account in earlier._accounts.items() if earlier else ():
            if self._accounts.get(name, account) != account:
                message = "%r has another key, so it is a new caller, with no runs or connections"
                log.warning(f"{message}; for it to keep them, set %s", name, TO_KEEP_STATE)

    def trusts_local(self) -> bool:
        """Whether callers on this machine need no key. Raises Failure while that is not known."""
        return self._is_keyless and not self._managed.were_ever_added

    def allows_origin(self, origin: str) -> bool:
        return origin in self._origins or "*" in self._origins

    async def authenticate(self, request: Request, access: Access) -> Caller:
        """Raises Failure."""
        headers = request.headers
        is_foreign = "origin" in headers and not self._accepts_origin(
            headers.get("origin", ""), request.host
        )
        # Behind a proxy that rewrites Host, only the browser can tell that the page is ours.
        if is_foreign and headers.get("sec-fetch-site") != "same-origin":
            message = "This Origin is not in server.cors_allowed_origins"
            raise Failure("forbidden", message, header="Origin")
        credentials = headers.get("authorization")  # None too if it is not ASCII
        try:
            if credentials is None and "authorization" not in headers and not is_foreign:
                return self._without_key(request, access)
            scheme, _, key = (credentials or "").partition(" ")
            if scheme.lower() != "bearer":
                raise _needs_key()
            key = key.strip()
            return self._holder_of(key) or await self._issuers_for(key).bearer_of(key)
        except Failure as failure:
            if failure.kind == "unauthenticated":
                self.challenge(request, had_token=bool(credentials))
            raise

    def challenge(self, request: Request, *, had_token: bool) -> None:
        """Adds the header that a 401 must have."""
        challenge = self.sign_in.challenge(request.scope.path, had_token=had_token)
        request.reply_headers = [*(request.reply_headers or ()), ("www-authenticate", challenge)]

    async def bearer_of(self, key: str) -> Caller:
        """The holder of a key or an access token that a person has shown. Raises Failure."""
        return self._holder_of(key) or await self._issuers_for(key).bearer_of(key)

    def caller_of(self, principal: Principal) -> Caller:
        """The present rights of a principal that was stored, as for a run that resumes.

        A token's claims count as they were, even once it has expired. Raises Failure: `forbidden`
        if the key or the issuer is gone, and `unavailable` while that cannot be known.
        """
        found: list[Caller] = [
            holder
            for holder in self._holders_like(principal)
            if holder.principal({}).owner == principal.owner and not holder.has_expired
        ]
        if principal.owner == LOCAL.name and self.trusts_local():
            found.append(LOCAL)
        if not found:
            raise Failure("forbidden", "The key or token that made this call no longer works")
        return found[0] if len(found) == 1 else CommonRights(found)

    def _holders_like(self, principal: Principal) -> list[KnownCaller]:
        if principal.claims:
            bearer = self._issuers.caller_with(principal.claims) if self._issuers else None
            return [bearer] if bearer else []
        if principal.account is None or principal.account.startswith(FILE_ACCOUNT):
            return list(self._callers.values())
        self._managed.require_current()
        return [h for h in self._managed.holders.values() if h.name == principal.caller]

    def _holder_of(self, key: str) -> KnownCaller | None:
        holder = self._callers.get(digest := hash_key(key)) or self._managed_holder(key, digest)
        # Most keys never expire, and then this spares each request a property call.
        if holder and holder.expires_at is not None and holder.has_expired:
            raise Failure("unauthenticated", "The key has expired")
        return holder

    def _issuers_for(self, token: str) -> "Issuers":
        if self._issuers is None or token.count(".") != 2:
            raise Failure("unauthenticated", "The key is not known")
        return self._issuers

    def _managed_holder(self, key: str, digest: str) -> KnownCaller | None:
        if not key.startswith(KEY_PREFIX):
            return None
        self._managed.require_current()
        holder = self._managed.holders.get(digest)
        # It was added through a gateway with another config. Rules would take it for ours.
        return None if holder and holder.name in self.names else holder

    def _accepts_origin(self, origin: str, host: str) -> bool:
        is_own = origin == self._public_origin or (
            bool(host) and origin.partition("://")[2] == host
        )
        return is_own or self.allows_origin(origin)

    def _without_key(self, request: Request, access: Access) -> Caller:
        if not self.trusts_local():
            raise _needs_key()
        if not _names_this_machine(request.host):
            raise Failure("forbidden", "A request for another Host needs a key")
        if access is Access.CHANGE or _shows_a_proxy(*request.headers.keys()):
            raise _needs_key()
        # Proxies speak it unless told otherwise, and no current client does.
        if request.scope.http_version == _HTTP_1_0:
            raise Failure(
                "unauthenticated", "A request in HTTP/1.0 may be a proxy's, so it needs a key"
            )
        return LOCAL


def key_hash_of(request: Request) -> str:
    return hash_key((request.headers.get("authorization") or "").partition(" ")[2].strip())


def authorize(caller: Caller, access: Access) -> None:
    """Raises Failure."""
    reads_metrics = isinstance(caller, KnownCaller) and caller.reads_metrics
    if access is Access.APPROVE and caller.approver:
        return
    if not (caller.operates or (access is Access.METRICS and reads_metrics)):
        note = f"; {ADMIN_WITH_DENY}" if caller.deny else ""
        role = "admin or approver" if access is Access.APPROVE else "admin"
        raise Failure("forbidden", f"This needs an {role} key{note}")


def _needs_key() -> Failure:
    return Failure("unauthenticated", "This needs a key, sent as `Authorization: Bearer KEY`")


def _as_browsers_send(origin: str) -> str:
    origin = origin.strip().lower().rstrip("/")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


@functools.lru_cache(32)
def _shows_a_proxy(*header_names: str) -> bool:
    return any(map(_PROXY_HEADER.fullmatch, header_names))


@functools.lru_cache(32)
def _names_this_machine(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
