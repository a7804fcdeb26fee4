"""A backend's credentials: sent with each request, and redacted from what comes back."""

from collections.abc import Mapping

import msgspec

from cordis_harness.core.principal import Identity
from cordis_harness.core.redactor import Redactor


class Credentials(msgspec.Struct, frozen=True):
    headers: Mapping[str, str] = {}  # with names in lower case
    secrets: tuple[str, ...] = ()  # in those, in its URL or in its process's environment
    token: str | None = None  # the context token of one call

    def with_token(self, token: str | None) -> "Credentials":
        return Credentials(self.headers, self.secrets, token)

    @property
    def redactor(self) -> Redactor:
        return Redactor((*self.secrets, self.token or ""))


class Account:
    """The gateway's or a principal's access to a backend. Its token is renewed in place."""

    # Each call reads another user's, so it is kept small.
    __slots__ = (
        "change", "credentials", "has_ended", "identity", "probes", "shortest_token", "source",
        "token", "token_number", "tokens",
    )  # fmt: skip

    def __init__(self, source: object, identity: Identity | None = None) -> None:
        self.source = source  # only the backends of this source may be sent the token
        self.identity = identity
        self.change = 0  # the number of the change that stored its connection, if it has one
        self.token = ""
        self.token_number = 0  # unique, so that a refusal can name the token without quoting it
        self.tokens: tuple[str, ...] = ()  # this token and the last
        self.probes: tuple[bytes, ...] = ()  # a `Redactor`'s, for those
        self.shortest_token = 0  # its length, which no encoding lowers
        self.credentials = Credentials()  # the operator's, with the token
        self.has_ended = False  # its connection has been deleted or replaced
