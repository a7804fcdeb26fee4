"""A plugin's `credentials`: how the gateway gets the tokens that it sends to that backend."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, structs

from cordis_harness.config.governance import Text, is_oauth_url
from cordis_protocol.contract import Settings

_OWN_HEADERS = re.compile(r"host|connection|accept.*|(content|transfer|mcp)-.*", re.IGNORECASE)


class CredentialSettings(Settings, frozen=True, kw_only=True):
    type: Literal["client_credentials", "token_exchange", "per_user"]
    """The gateway's own token, one made from the caller's, or one that each user connects."""
    issuer: str | None = None
    """The authorization server, whose metadata gives the addresses. Default: discovered."""
    token_url: str | None = None
    """The token endpoint, in place of discovery."""
    authorization_url: str | None = None
    """`per_user` only: the authorization endpoint, in place of discovery."""
    revocation_url: str | None = None
    """With `authorization_url`: where the tokens of a deleted connection are revoked (RFC 7009)."""
    client_id: Text | None = None
    """The gateway's client there. For `per_user` without one, it registers itself if it can."""
    client_secret: Text | None = None
    """That client's secret, usually as `${VAR}`."""
    client_auth: Literal["basic", "post"] | None = None
    """How the secret is sent. Default: `basic`, unless the metadata offers only `post`."""
    scopes: tuple[Text, ...] | None = None
    """What to ask for. Default: what an MCP server or an OpenAPI document says that it needs."""
    resource: str | None = None
    """The resource indicator (RFC 8707), or "" for none. Default: an MCP server's URL."""
    audience: Text | None = None
    """The `audience` to ask for, as token exchange and some issuers take it."""
    header: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    """A header that takes the bare token, in place of `Authorization: Bearer`."""
    env: Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    """For a `command`: the variable in which each user's process gets that user's token."""
    list_as: Text | None = None
    """`per_user` only: the key by whose connection an MCP server is asked for its tools."""
    max_per_caller: Annotated[int, Meta(ge=1, le=10**12)] = 100_000
    """`per_user` only: the most connections that one caller and its users may store."""
    ca_cert: Path | None = None
    """A PEM file of further authorities to trust for the authorization server."""

    def __post_init__(self) -> None:
        for key in ("issuer", "token_url", "authorization_url", "revocation_url"):
            if (url := getattr(self, key)) is not None and not is_oauth_url(url):
                raise ValueError(f"`{key}` is an https URL, or one on loopback, with no login")
        if "/.well-known/" in (self.issuer or ""):
            raise ValueError("`issuer` is the issuer's own URL; leave out the /.well-known/ part")
        if self.scopes:  # providers' manuals write them as one text
            structs.force_setattr(self, "scopes", tuple(" ".join(self.scopes).split()))
        for key in ("client_id", "client_secret"):  # a secret's file ends in a newline
            if value := getattr(self, key):
                structs.force_setattr(self, key, value.strip())
        if self.type != "per_user":
            for key in ("authorization_url", "env", "list_as"):
                if getattr(self, key):
                    raise ValueError(f"`{key}` needs `type: per_user`")
            if not (self.client_id and self.client_secret):
                raise ValueError(f"`{self.type}` needs `client_id` and `client_secret`")
        elif bool(self.token_url) != bool(self.authorization_url):
            raise ValueError("`token_url` and `authorization_url` go together")
        if self.revocation_url and not self.authorization_url:
            raise ValueError(
                "`revocation_url` needs `authorization_url`; otherwise it is discovered"
            )
        if (self.client_secret or self.token_url) and not self.client_id:
            raise ValueError("`client_id` is missing")
        if self.client_auth and not self.client_secret:
            raise ValueError("`client_auth` needs `client_secret`")
        if self.issuer and self.token_url:
            raise ValueError("give `issuer` or `token_url`, not both")
        if self.header and _OWN_HEADERS.fullmatch(self.header):
            raise ValueError(f"the header {self.header!r} cannot carry a token")

    @property
    def is_personal(self) -> bool:
        return self.type != "client_credentials"

    def check_for_command(self) -> None:
        if not self.env:
            raise ValueError("a `command` needs `credentials: {type: per_user, env: VARIABLE}`")
        if self.header or self.list_as:
            raise ValueError("`credentials.header` and `list_as` do not apply to a `command`")
        if self.client_id and not (self.issuer or self.token_url):
            raise ValueError("a `command` publishes no addresses; set `credentials.issuer`")
