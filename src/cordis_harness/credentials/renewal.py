"""Keeps accounts' tokens fresh: one renewal at a time for each, which no caller can cancel."""

import asyncio
import itertools
import logging
import time
from abc import abstractmethod
from typing import TYPE_CHECKING

from cordis_harness.backends.accounts import Accounts
from cordis_harness.config.harness import PluginSource
from cordis_harness.core.credentials import Account, Credentials
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Identity
from cordis_harness.core.redactor import Redactor
from cordis_harness.core.secrets import secrets_of_requests
from cordis_harness.credentials.oauth import OAuthError, Token
from cordis_harness.credentials.provider import Provider

if TYPE_CHECKING:
    from cordis_harness.credentials.broker import Broker

log = logging.getLogger("cordis.credentials")

MAX_ACCOUNTS = 20_000  # of one plugin, in memory
_PAUSE_AFTER_FAILURE_S = 1
_PAUSE_AFTER_REFUSAL_S = 10
_WARN_EVERY_S = 60

_token_numbers = itertools.count(1)


class RenewedAccount(Account):
    __slots__ = ("__dict__", "__weakref__", "renew_at")

    expires_at = 0.0  # a Unix time, as is `renew_at`
    renewal: asyncio.Task[Failure | None] | None = None
    problem: Failure | None = None  # of the last renewal
    next_try_at = 0.0
    refused_until = 0.0  # a new token was refused too, so another would not help

    def __init__(self, source: object, identity: Identity | None = None) -> None:
        super().__init__(source, identity)
        self.renew_at = 0.0


class RenewingAccounts(Accounts):
    def __init__(self, source: PluginSource, broker: "Broker") -> None:
        config = source.config
        assert config.credentials
        self.plugin, self.settings, self.on_end = config.name, config.credentials, []
        self.provider = Provider(source, broker)
        self._broker = broker
        self._headers = {name.lower(): value for name, value in config.headers.items()}
        self._secrets = tuple(secrets_of_requests(self._headers, config.urls))
        self._warned: tuple[str, float] = "", 0.0

    @abstractmethod
    async def _obtain(self, account: RenewedAccount) -> None:
        """Gives it a newer token, or ends it. Raises Failure or OAuthError."""

    async def of_gateway(self) -> Account | None:
        return None

    async def renew(self, account: Account, refused: int) -> bool:
        assert isinstance(account, RenewedAccount)
        is_current = account.token_number == refused and not account.has_ended
        if is_current and time.time() >= account.refused_until:
            await self._renewed(account)
        return account.token_number != refused or account.has_ended

    def note_refused(self, account: Account, refused: int) -> None:
        assert isinstance(account, RenewedAccount)
        if account.token_number == refused and (now := time.time()) >= account.refused_until:
            account.refused_until = now + _PAUSE_AFTER_REFUSAL_S

    def warn(self, error: OAuthError) -> None:
        """Every user may meet the same problem."""
        if str(error) != self._warned[0] or time.monotonic() >= self._warned[1]:
            self._warned = str(error), time.monotonic() + _WARN_EVERY_S
            log.warning("no token: %s", error, extra={"fields": {"plugin": self.plugin}})

    async def _make_usable(self, account: RenewedAccount) -> None:
        """A token that is about to expire still serves while the next is fetched."""
        now = time.time()
        if now >= account.expires_at:
            await self._renewed(account)
        elif now >= account.renew_at:
            self._begin(account)

    async def _renewed(self, account: RenewedAccount) -> None:
        renewal = self._begin(account)
        if problem := await asyncio.shield(renewal) if renewal else account.problem:
            raise problem.replace()  # a copy for each who waits

    def _begin(self, account: RenewedAccount) -> asyncio.Task[Failure | None] | None:
        if account.renewal is None and time.time() >= account.next_try_at:
            account.renewal = self._broker.finish(self._renewal(account))
        return account.renewal

    async def _renewal(self, account: RenewedAccount) -> Failure | None:
        try:
            await self._obtain(account)
            return None
        except Failure as failure:
            problem = failure.detached().replace()
        except OAuthError as error:
            self.warn(error)
            message = f"The gateway cannot get a token for the service: {error}"
            problem = Failure("unavailable", message, retry_after_s=_PAUSE_AFTER_FAILURE_S)
        finally:
            account.renewal = None
        account.problem, account.next_try_at = problem, time.time() + _PAUSE_AFTER_FAILURE_S
        return problem

    def _adopt(self, account: RenewedAccount, token: Token) -> None:
        """The last token stays a secret too, as calls that carry it may be in flight."""
        secrets = tuple(filter(None, (token.access, account.token)))
        header = self.settings.header
        sent = (
            {header.lower(): token.access}
            if header
            else {"authorization": f"Bearer {token.access}"}
        )
        account.token, account.token_number = token.access, next(_token_numbers)
        account.tokens, account.shortest_token = secrets, min(map(len, secrets))
        account.probes = tuple(probe.encode() for probe in Redactor(secrets).probes)
        account.credentials = Credentials(self._headers | sent, (*secrets, *self._secrets))
        account.renew_at, account.expires_at = token.renew_at, token.expires_at
