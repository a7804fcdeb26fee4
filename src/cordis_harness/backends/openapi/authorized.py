"""The `openapi` backend of a plugin with `credentials`: each call carries an account's token."""

import base64

from cordis_harness.backends.accounts import (
    Accounts,
    Published,
    redactor_of,
    token_refused,
    without_token,
)
from cordis_harness.backends.http import HttpClient, HttpReply
from cordis_harness.backends.loose import items_of, members
from cordis_harness.backends.offer import Offer
from cordis_harness.backends.openapi.backend import OpenApiBackend
from cordis_harness.backends.openapi.document import Document
from cordis_harness.backends.openapi.methods import method_names
from cordis_harness.backends.openapi.operation import Operation
from cordis_harness.config.governance import is_protected_url
from cordis_harness.config.harness import PluginSource
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.credentials import Account, Credentials
from cordis_harness.core.failure import Failure
from cordis_protocol.contract import Method


class AuthorizedOpenApiBackend(OpenApiBackend):
    def __init__(
        self, source: PluginSource, url: str, max_reply_bytes: int, accounts: Accounts
    ) -> None:
        super().__init__(source, url, max_reply_bytes)
        self._accounts = accounts
        self._guarded: set[str] = set()  # the URLs of its own requests that have asked for a token

    async def call(
        self, method: Method, call: Call, credentials: Credentials, time_left_s: float
    ) -> Reply:
        account = call.account = self._accounts.held_by(call) or await self._accounts.of(call)
        number, own = account.token_number, account.credentials
        if credentials.token:
            own = own.with_token(credentials.token)
        try:
            reply = await OpenApiBackend.call(self, method, call, own, time_left_s)
        except Failure as failure:
            if failure.kind == "auth_required":
                raise token_refused(number) from None
            raise failure.redacted(own.redactor) from None
        if type(reply.value) is dict and "base64" in reply.value and "media_type" in reply.value:
            reply = _file_without_token(reply, account)
        return without_token(reply, account)

    async def _get(self, http: HttpClient, url: str, headers: dict[str, str]) -> HttpReply:
        """With a token only where one is asked for, as the document may say where to get it."""
        accounts, own = self._accounts, self._accounts.settings
        if url not in self._guarded:
            reply = await super()._get(http, url, headers)
            has_issuer = accounts.published or own.issuer or own.token_url
            if reply.status not in (401, 403) or own.is_personal or not has_issuer:
                return reply
            self._guarded.add(url)
        account = await accounts.of_gateway()
        assert account
        number = account.token_number
        reply = await http.send("GET", url, headers, None, account.credentials)
        if reply.status == 401 and await accounts.renew(account, number):
            number = account.token_number
            reply = await http.send("GET", url, headers, None, account.credentials)
            if reply.status == 401:
                accounts.note_refused(account, number)
        return reply

    def _failure(
        self, operation: Operation, answer: HttpReply, credentials: Credentials
    ) -> Failure:
        if answer.status == 401 and operation.needs_gateways_key is not False:
            return token_refused(0)  # of which `call` knows the number
        return super()._failure(operation, answer, credentials)

    def _offer_of(self, document: Document) -> Offer[Operation]:
        offer, root = super()._offer_of(document), document.root
        declared = members(root, "components", "securitySchemes") or members(
            root, "securityDefinitions"
        )
        schemes = {name: document.resolve_or_keep(one) for name, one in declared.items()}
        scopes = _scopes_needed(document, offer)
        location = self._source.config.spec or self._http.url
        is_protected = "://" not in location or is_protected_url(location)
        base_url = (
            location if "://" in location and not self._source.config.urls else self._http.url
        )
        self._accounts.published = Published(schemes, scopes, base_url, is_protected)
        return offer


def _scopes_needed(document: Document, offer: Offer[Operation]) -> dict[str, list[str]]:
    """By scheme. Of an operation's alternatives, the first that names a scheme counts."""
    operations = list(document.operations(lambda *_: None))
    needed: dict[str, dict[str, None]] = {}
    for (*_, described), name in zip(operations, method_names(operations), strict=True):
        if name in offer.contract.methods:
            choices = items_of(described.get("security", document.root.get("security")))
            first = {k: v for choice in reversed(choices) for k, v in members(choice).items()}
            for scheme, scopes in first.items():
                words = (scope for scope in items_of(scopes) if isinstance(scope, str))
                needed.setdefault(scheme, {}).update(dict.fromkeys(words))
    return {scheme: list(scopes) for scheme, scopes in needed.items()}


def _file_without_token(reply: Reply, account: Account) -> Reply:
    """A body that is no text has been encoded, and must stay valid base64."""
    try:
        data = base64.b64decode(reply.value["base64"]).decode("latin-1")
    except (ValueError, TypeError):
        return reply
    if (redacted := redactor_of(account).text(data)) == data:
        return reply
    clean = base64.b64encode(redacted.encode("latin-1")).decode()
    return reply.replace(value=reply.value | {"base64": clean}, content=None)
