"""What a backend with `credentials` needs of them, and what it owes: no token comes back."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cordis_harness.config.credentials import CredentialSettings
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.credentials import Account
from cordis_harness.core.failure import Delivery, Failure
from cordis_harness.core.redactor import Redactor
from cordis_protocol import json_codec

REFUSED_TOKEN = "token_number"  # in the data of `token_refused`


@dataclass(frozen=True)
class Published:
    """What an OpenAPI document says of signing in."""

    schemes: dict[str, dict[str, Any]]
    scopes: dict[str, list[str]]  # that its served operations need, by scheme
    base_url: str
    is_protected: bool  # it cannot have been swapped on its way


class Accounts(ABC):
    """The accounts at one plugin. Whatever waits here may be cancelled, and harms no renewal."""

    settings: CredentialSettings
    on_end: list[Callable[[Account], None]]  # told of each account that ends
    published: Published | None = None  # set by an `openapi` backend

    def held_by(self, call: Call) -> Account | None:
        """The one that it was given, unless it has waited through a change since."""
        account = call.account
        return account if account and account.source is self and not account.has_ended else None

    @abstractmethod
    def at_hand(self, call: Call) -> Account | None:
        """The usual call's, from memory."""

    @abstractmethod
    async def of(self, call: Call) -> Account:
        """With a usable token. Raises Failure."""

    @abstractmethod
    async def of_gateway(self) -> Account | None:
        """For listing tools and checking health, if there is one. Raises Failure."""

    @abstractmethod
    async def renew(self, account: Account, refused: int) -> bool:
        """Whether there is now another token than the one of that number. Raises Failure."""

    @abstractmethod
    def note_refused(self, account: Account, refused: int) -> None:
        """A token that was only just renewed has been refused too."""

    @abstractmethod
    def refusal(self, call: Call) -> Failure:
        """How a call ends whose token is refused for good."""

    async def keep_listing(self, listing: bytes) -> None:  # noqa: B027
        """For when the account that has listed a server's tools no longer can. Raises Failure."""

    async def kept_listing(self) -> bytes | None:
        """Raises Failure."""
        return None

    async def problem(self) -> str | None:
        """For `cordis check`: why no one will get a token."""
        return None


def token_refused(number: int, delivery: Delivery = Delivery.NOT_RUN) -> Failure:
    """No breaker, retry or fallback heeds it, so it reaches the layer that renews tokens."""
    message = "The service refuses the token"
    return Failure("auth_required", message, delivery=delivery, token_number=number)


def without_token(reply: Reply, account: Account) -> Reply:
    if 0 < reply.size < account.shortest_token:  # an HTTP answer's headers are redacted as read
        return reply
    parts = [reply.value, reply.content, reply.http, reply.result_meta]
    encoded = json_codec.encode(parts)
    for probe in account.probes:
        if encoded.find(probe) >= 0:  # `in` first tries it as a number
            value, content, http, meta = redactor_of(account).value(parts)
            return reply.replace(value=value, content=content, http=http, result_meta=meta)
    return reply


def redactor_of(account: Account) -> Redactor:
    """Of its tokens alone: the operator's `headers` may hold words that belong in a result."""
    return Redactor(account.tokens)
