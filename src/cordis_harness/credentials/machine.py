"""The tokens that need no person: the gateway's own, and those exchanged for a caller's."""

import time
from collections import OrderedDict
from typing import TYPE_CHECKING

from cordis_harness.config.harness import PluginSource
from cordis_harness.core.call import Call
from cordis_harness.core.credentials import Account
from cordis_harness.core.failure import Blame, Failure
from cordis_harness.credentials.oauth import OAuthError
from cordis_harness.credentials.renewal import MAX_ACCOUNTS, RenewedAccount, RenewingAccounts

if TYPE_CHECKING:
    from cordis_harness.credentials.broker import Broker

_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
_ABOUT_THE_SUBJECT = ("invalid_grant", "invalid_request", "invalid_token", "access_denied")
_KEPT_PAST_EXPIRY_S = 600  # for a pipeline's later nodes


class ClientCredentials(RenewingAccounts):
    def __init__(self, source: PluginSource, broker: "Broker") -> None:
        super().__init__(source, broker)
        self._account = RenewedAccount(self)

    def at_hand(self, call: Call) -> Account | None:
        return self._account if time.time() < self._account.renew_at else None

    async def of(self, call: Call) -> Account:
        return await self.of_gateway()

    async def of_gateway(self) -> Account:
        await self._make_usable(self._account)
        return self._account

    async def problem(self) -> str | None:
        try:
            await self.of_gateway()
        except Failure as failure:
            return failure.message
        return None

    def refusal(self, call: Call) -> Failure:
        message = "The service refuses the gateway's token (HTTP 401); check `credentials`"
        return Failure("unavailable", message, blame=Blame.PLUGIN, http_status=401)

    async def _obtain(self, account: RenewedAccount) -> None:
        provider = self.provider
        server = await provider.server(self.published)
        asked = {"scope": server.scopes or None, "audience": server.audience}
        token = await provider.http.token(provider.client(server), "client_credentials", **asked)
        self._adopt(account, token)


class _Exchanged(RenewedAccount):
    subject_token: str
    subject_expires_at: float
    issuer: str


class TokenExchange(RenewingAccounts):
    """By RFC 8693. The caller's token goes to its own issuer or the operator's, and no other."""

    def __init__(self, source: PluginSource, broker: "Broker") -> None:
        super().__init__(source, broker)
        self._accounts: OrderedDict[str | None, _Exchanged] = OrderedDict()  # by callers' tokens

    def at_hand(self, call: Call) -> Account | None:
        account = self._accounts.get(call.caller.access_token)
        return account if account and time.time() < account.renew_at else None

    async def of(self, call: Call) -> Account:
        if not (token := call.caller.access_token):
            message = f"{self.plugin} takes only calls that come with a user's access token"
            raise Failure("auth_required", message, suggestion="sign in, in place of using a key")
        if not (account := self._accounts.get(token)):
            self._make_room()
            account, claims = _Exchanged(self), call.caller.claims
            account.subject_token, account.issuer = token, claims["iss"]
            account.subject_expires_at = int(claims["exp"])
            self._accounts[token] = account
        await self._make_usable(account)
        return account

    def refusal(self, call: Call) -> Failure:
        return Failure("auth_required", f"{self.plugin} refuses the token made from yours")

    def _make_room(self) -> None:
        """Callers' tokens are short-lived, so dead ones would soon fill all of it."""
        accounts, long_ago = self._accounts, time.time() - _KEPT_PAST_EXPIRY_S
        while accounts and (
            len(accounts) >= MAX_ACCOUNTS
            or next(iter(accounts.values())).subject_expires_at < long_ago
        ):
            accounts.popitem(last=False)

    async def _obtain(self, account: RenewedAccount) -> None:
        assert isinstance(account, _Exchanged)
        provider = self.provider
        server = await provider.server(None, account.issuer)
        try:
            token = await provider.http.token(
                provider.client(server), _EXCHANGE,
                subject_token=account.subject_token, subject_token_type=_ACCESS_TOKEN,
                requested_token_type=_ACCESS_TOKEN,
                scope=server.scopes or None, audience=server.audience,
            )  # fmt: skip
        except OAuthError as error:
            if error.code not in _ABOUT_THE_SUBJECT:
                raise
            self.warn(error)
            message = f"The issuer gives no token for {self.plugin} for yours ({error.code})"
            raise Failure("auth_required", message, suggestion="sign in again") from None
        self._adopt(account, token)
