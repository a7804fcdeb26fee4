"""A backend's credentials: sent with each request, and redacted from what comes back."""

from collections.abc import Mapping

import msgspec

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
