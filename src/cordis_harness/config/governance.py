"""Settings for access, tokens, the audit log and what plugins must declare."""

import hashlib
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, structs

from cordis_harness.config.policy import Count, Positive, Priority, RateLimit, ResultChars
from cordis_harness.core.principal import GATEWAY
from cordis_protocol.contract import Settings, duration_seconds
from cordis_runtime.cluster.access import is_url
from cordis_runtime.http import is_loopback

Text = Annotated[str, Meta(min_length=1)]
Scope = Annotated[str, Meta(pattern=r"^[!#-\[\]-~]+$")]
SCOPE_CLAIMS = ("scope", "scp")
FILE_ACCOUNT = "file:"
TO_KEEP_STATE = "`first_key_hash`, which is `cordis keys hash` of the name's first key"
ADMIN_WITH_DENY = "a caller with a `deny` has no admin rights, as those show and reach every tool"
Declaration = Literal["data_retention_policy", "compliance_certificates", "audit_log_schema"]


def hash_key(key: str) -> str:
    return "sha256:" + hashlib.sha256(key.encode()).hexdigest()


def is_protected_url(url: str) -> bool:
    """Whether what is fetched from it cannot be swapped on the way."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    return bool(host) and (
        parts.scheme == "https" or (parts.scheme == "http" and is_loopback(host))
    )


def is_oauth_url(url: str) -> bool:
    """Whether a secret may be sent there, or a browser."""
    is_plain = re.fullmatch(r"(?=[!-~]+$)https?://[^/?@#\\]+([/?][^#\s]*)?", url)
    return bool(is_plain) and is_url(url, "http", "https") and is_protected_url(url)


class ApiKey(Settings, frozen=True, kw_only=True):
    name: Text
    """Who calls with it, in tokens and the audit log. Several keys may share a name."""
    key: str | None = None
    """The key itself, usually as `${VAR}`."""
    key_hash: str | None = None
    """In place of `key`: its hash, from `cordis keys new` or `cordis keys hash`."""
    first_key_hash: str | None = None
    """The hash of the first key of this name, whose runs and connections this one is to have."""
    allow: tuple[str, ...] | None = None
    """Patterns of plugins, `plugin/method` and pipelines. Default: all; none with `metrics`."""
    deny: tuple[str, ...] = ()
    """Patterns that it may never call, not even through a pipeline or as a backup."""
    expires: str | None = None
    """When it stops working: `2027-03-01T18:00:00Z`, or a date, which means 00:00 UTC."""
    admin: bool = False
    """Whether it may reload, PATCH and read operators' data."""
    approver: bool = False
    """Whether it may approve and reject the calls of others."""
    acts_for_users: bool = True
    """Whether it may name any user in `context.user_id`. Otherwise that is its own name."""
    metrics: bool = False
    """Whether it may read `/metrics` without being an admin."""
    rate_limit: Positive | RateLimit | None = None
    """Calls a second that this caller may start, on each gateway."""
    max_result_chars: ResultChars | None = None
    """The most characters of any result that this caller's models are given."""

    def __post_init__(self) -> None:
        if self.name == GATEWAY.name or ":" in self.name or not self.name.isprintable():
            raise ValueError(f"`name` is printable text with no ':', and not {GATEWAY.name!r}")
        if (self.key is None) == (self.key_hash is None):
            raise ValueError("give one of `key` and `key_hash`")
        if self.key is not None and not re.fullmatch(r"[ -~]+", self.key.strip()):
            raise ValueError("`key` is empty, or holds a character that a header cannot carry")
        if self.key and self.key.startswith("sha256:"):
            raise ValueError("this looks like a hash; put it under `key_hash`")
        if self.first_key_hash is not None:
            structs.force_setattr(self, "first_key_hash", self.first_key_hash.strip().lower())
        for field, digest in (("key_hash", self.digest), ("first_key_hash", self.first_key_hash)):
            if digest is not None and not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
                raise ValueError(
                    f"`{field}` is `sha256:` and 64 hex digits; see `cordis keys hash`"
                )
        self.expires_at  # noqa: B018 (it raises for a bad one)

    @property
    def expires_at(self) -> float | None:
        if self.expires is None:
            return None
        try:
            moment = datetime.fromisoformat(self.expires)
        except ValueError:
            raise ValueError("write `expires` like 2027-03-01 or 2027-03-01T18:00:00Z") from None
        if moment.tzinfo is None and len(self.expires) > len("2027-03-01"):
            raise ValueError("`expires` needs a time zone after its time, such as Z or +08:00")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    @property
    def digest(self) -> str:
        return hash_key(self.key.strip()) if self.key else (self.key_hash or "").strip().lower()


class Grant(Settings, frozen=True, kw_only=True):
    claim: Text
    """A claim's name, or a dotted path such as `realm_access.roles`."""
    value: Text
    """What the claim must be or list; for `scope` and `scp`, one of its words."""
    allow: tuple[str, ...] = ()
    """Patterns that such a token may also call."""
    deny: tuple[str, ...] = ()
    """Patterns that such a token may never call, whatever else allows them."""
    acts_for_users: bool = False
    """Whether it may name any user in `context.user_id`. Otherwise that is its own subject."""
    admin: bool = False
    """Whether such a token has admin rights."""
    approver: bool = False
    """Whether such a token may approve and reject the calls of others."""

    def __post_init__(self) -> None:
        if self.claim in SCOPE_CLAIMS and not re.fullmatch(r"[!#-\[\]-~]+", self.value):
            raise ValueError("`value` is one scope, in ASCII with no spaces or quotes")


class OidcIssuer(Settings, frozen=True, kw_only=True):
    issuer: str
    """The tokens' `iss`, exactly. Its keys are found from its OpenID or RFC 8414 metadata."""
    audience: tuple[Text, ...] = ()
    """What the tokens' `aud` may be or list, besides `server.public_url` and its `/mcp`."""
    name: Text = "oidc"
    """The prefix of its callers' names, as in `oidc:alice`."""
    name_claim: Text = "sub"
    """The claim that names the caller."""
    jwks_url: str | None = None
    """Where its keys are, in place of discovery."""
    ca_cert: Path | None = None
    """A PEM file with the authority of the issuer's TLS certificate."""
    allow: tuple[str, ...] = ()
    """Patterns that every valid token may call."""
    deny: tuple[str, ...] = ()
    """Patterns that none of its tokens may call, whatever a grant allows."""
    scopes: tuple[Scope, ...] | None = None
    """What a client that signs in asks for. Default: the scopes of grants that only allow."""
    client_id: Text | None = None
    """The gateway's client, by which users sign in to connect accounts. Default: it registers."""
    client_secret: Text | None = None
    """That client's secret, if it has one."""
    grants: tuple[Grant, ...] = ()
    """Further rights, by the token's claims."""
    rate_limit: Positive | RateLimit | None = None
    """Calls a second that each of its callers may start, on each gateway."""

    def __post_init__(self) -> None:
        if not is_protected_url(self.jwks_url or self.issuer):
            raise ValueError("an issuer's keys must come from an https URL, or from loopback")
        if self.client_secret and not self.client_id:
            raise ValueError("`client_secret` needs `client_id`")
        if not (self.allow or self.grants):
            raise ValueError("say what its tokens may call, with `allow` or `grants`")
        if ":" in self.name:
            raise ValueError("`name` may not hold ':'")


class AuthSettings(Settings, frozen=True, kw_only=True):
    keys: tuple[ApiKey, ...] = ()
    """API keys, sent as `Authorization: Bearer KEY`."""
    oidc: tuple[OidcIssuer, ...] = ()
    """Issuers whose JWTs are accepted in place of a key."""
    confirm_urls: dict[str, str] = {}
    """By a caller's name: its page that vouches for its users when they connect accounts."""

    def __post_init__(self) -> None:
        if not all(map(is_oauth_url, self.confirm_urls.values())):
            raise ValueError("`confirm_urls` takes https URLs, or ones on loopback")

    def accounts(self) -> dict[str, str]:
        """By a key's name. That may pass to someone else, so its state belongs to its first key.

        The file alone decides: gateways agree with no database, and a change can be taken back.
        """
        first = {key.name: key.digest for key in reversed(self.keys)}
        first |= {key.name: key.first_key_hash for key in self.keys if key.first_key_hash}
        return {name: FILE_ACCOUNT + digest[-32:] for name, digest in first.items()}


class AnchorSettings(Settings, frozen=True, kw_only=True):
    plugin: Text
    """The plugin that is sent checkpoints."""
    method: str | None = None
    """Its method, if it has several."""
    interval_s: Positive = 300
    """Seconds between checkpoints that are sent; none is sent while nothing happens."""


class AuditSettings(Settings, frozen=True, kw_only=True):
    enabled: bool = True
    """Whether the audit log is written. It takes a restart to change."""
    on_failure: Literal["refuse", "continue"] = "refuse"
    """What happens to calls while the log cannot be written."""
    intent: bool = False
    """Whether a call that is not idempotent is also recorded before it is sent."""
    retention: str | None = None
    """How long records are kept at least, such as `400d`. Default: for ever."""
    segment_bytes: Count = 256 * 1024 * 1024
    """The size in bytes at which a file is closed and compressed; also done once a day."""
    checkpoint_interval_s: Positive = 60
    """Seconds between the signed checkpoints within the log."""
    low_disk_bytes: Annotated[int, Meta(ge=0)] = 1024 * 1024 * 1024
    """A warning is logged while fewer bytes than this are free."""
    anchor: AnchorSettings | None = None
    """Where checkpoints are sent, to be kept out of this machine's reach."""

    def __post_init__(self) -> None:
        if self.retention_s == 0:
            raise ValueError("`retention` is ambiguous; leave it out to keep every record")
        if self.retention and self.retention.endswith("m"):
            raise ValueError("`m` could mean minutes or months; give `retention` in d, w or y")
        if self.anchor and not self.enabled:
            raise ValueError("there is nothing to anchor with `enabled: false`")

    @property
    def retention_s(self) -> float | None:
        return None if self.retention is None else duration_seconds(self.retention)


class Requirements(Settings, frozen=True, kw_only=True):
    fields: tuple[Declaration, ...] = ()
    """Governance fields that every method must declare."""
    certificates: tuple[str, ...] = ()
    """Certificates that every method must list."""
    max_retention: str | None = None
    """The longest `data_retention_policy` that is accepted, such as `72h`."""
    encryption: tuple[str, ...] = ()
    """The accepted encryptions, of which a method that keeps data must declare one."""
    audit_fields: tuple[str, ...] = ()
    """Fields that every `audit_log_schema` must name."""

    def __post_init__(self) -> None:
        if self.max_retention is not None:
            duration_seconds(self.max_retention)


class TokenSettings(Settings, frozen=True, kw_only=True):
    algorithm: Literal["HS256", "EdDSA"] = "HS256"
    """How context tokens are signed. With EdDSA a plugin can verify them and cannot forge them."""
    generation: Annotated[int, Meta(ge=1)] | None = None
    """Raise it to rotate the signing keys of several gateways. Default: by `cordis keys rotate`."""


class PrioritySettings(Settings, frozen=True, kw_only=True):
    certificates: dict[str, Priority] = {}
    """The priority that each certificate gives, as in `{GDPR: high}`. The highest counts."""
    without_resources: Literal["low", "normal"] = "normal"
    """The priority of a method with no such certificate, and no `resource_requirements`."""


class GovernanceSettings(Settings, frozen=True, kw_only=True):
    require: Requirements = Requirements()
    """What a plugin must declare in order to be served."""
    priority: PrioritySettings = PrioritySettings()
    """The priority of methods whose plugin sets none."""
    tokens: TokenSettings = TokenSettings()
    """How context tokens are signed."""
