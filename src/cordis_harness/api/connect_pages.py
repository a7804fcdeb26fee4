"""The pages on which a person connects an account. They have no scripts, and load nothing."""

import contextlib
import functools
import re
import secrets
from collections.abc import Awaitable
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urljoin

from cordis_harness.api.front import FrontDoor
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.auth.sign_in import scopes_of
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.events import AdminAction, Events
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller, Identity, name_in
from cordis_harness.credentials.broker import SIGN_IN_PATH, Broker, accounts_at, callback_path
from cordis_harness.credentials.steps import CLIENT_DOCUMENT, Connected, Form, Redirect, Step
from cordis_runtime.http import Request, Response, json_response

if TYPE_CHECKING:
    from cordis_harness.credentials.flows import Flows

_REFUSED_PATH = "/sign-in/refused"
_MAX_FORM = 32 * 1024
_HEADERS = [
    ("content-type", "text/html; charset=utf-8"),
    (
        "content-security-policy",
        "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
]
_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<style>body {{font: 1rem/1.5 system-ui; max-width: 32rem; margin: 4rem auto; padding: 0 1rem}}
input, button {{font: inherit; display: block; margin: .5rem 0; padding: .4rem .8rem}}
input {{width: 100%; box-sizing: border-box}} main {{overflow-wrap: anywhere}}</style>
<main><h1>{title}</h1>{body}</main></html>"""
_FORM = """<p>{text}</p><form method="post" action="{action}">
<input type="hidden" name="state" value="{state}"><label>{label}
<input type="password" name="secret" autocomplete="off" required autofocus></label>
<button>Continue</button></form>"""


@dataclass
class ConnectPages:
    broker: Broker
    catalog: Catalog
    front: FrontDoor
    events: Events

    def add_to(self, router: Router) -> None:
        router.add("GET", "/connect/{plugin}", Access.OPEN, self._begin, _error_page)
        router.add("GET", _REFUSED_PATH, Access.OPEN, _refused, _error_page)
        for path in ("/connect/{plugin}/callback", SIGN_IN_PATH):
            router.add("GET", urljoin(path, CLIENT_DOCUMENT), Access.OPEN, self._describe_client)
            for verb in ("GET", "POST"):
                router.add(verb, path, Access.OPEN, self._resume, _error_page)

    @functools.cached_property
    def flows(self) -> "Flows":
        from cordis_harness.credentials.flows import Flows  # it is slow to import

        def bearer_of(key: str) -> Awaitable[Caller]:
            return self.front.gate.bearer_of(key)

        return Flows(
            self.broker, functools.partial(accounts_at, self.catalog), bearer_of, scopes_of
        )

    async def _begin(self, request: Request, _: Caller) -> Response:
        plugin, known = request.path_params["plugin"], None
        if not (identity := self.broker.identity_in(plugin, request.query.get("for", ""))):
            raise Failure(
                "invalid_request", "This link is damaged or has expired. Ask for a new one."
            )
        with contextlib.suppress(Failure):
            known = await self.front.gate.authenticate(request, Access.CALL)
        browser = self._browser(request) or secrets.token_urlsafe(32)
        secure = "; Secure" if self._cookie.startswith("__Host-") else ""
        cookie = f"{self._cookie}={browser}; Path=/; HttpOnly; SameSite=Lax{secure}"
        request.reply_headers = [("set-cookie", cookie)]
        return self._page_of(await self.flows.begin(plugin, identity, browser, known))

    async def _resume(self, request: Request, _: Caller) -> Response:
        sent, step = request.query, None
        if request.scope.method == "POST":
            if not 0 <= int(request.headers.get("content-length", -1)) <= _MAX_FORM:
                raise Failure("too_large", "The form is too large.")
            sent = dict(parse_qsl((await request.body()).decode(errors="replace")))
        if self.broker.has_connections:
            plugin = request.path_params.get("plugin")
            step = await self.flows.resume(plugin, sent, self._browser(request))
        # Away from this URL, so that no one can be talked into passing on the code in it.
        return self._page_of(step or Redirect(f"{self.broker.url or ''}{_REFUSED_PATH}#"))

    async def _describe_client(self, request: Request, _: Caller) -> Response:
        """For any name, so that it does not tell which plugins there are."""
        if not (self.broker.has_connections and self.broker.url):
            raise Failure("not_found", "This gateway is no issuer's client")
        from cordis_harness.credentials.oauth import client_document  # it is slow to import

        plugin = request.path_params.get("plugin")
        path = callback_path(plugin) if plugin else SIGN_IN_PATH
        return json_response(client_document(self.broker.url + path))

    @property
    def _cookie(self) -> str:
        """With the prefix, no other host of the domain can set it."""
        is_https = (self.broker.url or "").startswith("https:")
        return "__Host-cordis-connect" if is_https else "cordis-connect"

    def _browser(self, request: Request) -> str | None:
        cookies = "; ".join(request.headers.get_all("cookie"))
        found = re.search(rf"(?:^|;)\s*{self._cookie}=([\w-]{{43}})(?:;|$)", cookies, re.ASCII)
        return found[1] if found else None

    def _page_of(self, step: Step) -> Response:
        if isinstance(step, Redirect):
            return Response(303, b"", [*_HEADERS, ("location", step.url)])
        plugin, who = escape(step.plugin), _shown(step.identity)
        if isinstance(step, Connected):
            caller = Caller(name_in(step.identity))
            self.events.emit(AdminAction(caller, "connect", step.plugin, succeeded=True))
            text = f"Calls by {who} now use your account at {plugin}. You can close this page."
            return _page(200, "Connected", f"<p>{text}</p>")
        status, body = 200, _form(step, plugin, who)
        if problem := step.problem:
            status = problem.status
            body = f'<p role="alert"><strong>{escape(problem.message)}</strong></p>{body}'
        return _page(status, f"Connect {plugin}", body)


def _form(form: Form, plugin: str, who: str) -> str:
    label, text = f"Your token for {plugin}", f"Calls by {who} will use this token."
    if form.asks_for_key:
        label = "Your key for this gateway"
        text = (
            f"This link is for {who}. Go on only if that is you. Never enter a key that someone "
            "has sent you: they would get the use of your account. If you have no key, connect "
            "from within your application."
        )
    return _FORM.format(text=text, label=label, action=escape(form.url), state=form.state)


def _shown(identity: Identity) -> str:
    name, user = name_in(identity), identity[1]
    is_own = user is None or (isinstance(user, str) and user in (name, name.partition(":")[2]))
    holder = f"<strong>{escape(name)}</strong>"
    if is_own:
        return holder
    return (
        f"the user {escape(user)} of {holder}" if isinstance(user, str) else f"a user of {holder}"
    )


async def _refused(request: Request, _: Caller) -> Response:
    """Reloading the page that says "Connected" leads here too."""
    text = "It is over, or was begun in another browser. If you are not connected yet, open your "
    return _page(403, "This step has expired", f"<p>{text}own link again.</p>")


def _error_page(failure: Failure) -> Response:
    return _page(failure.status, "Not connected", f"<p>{escape(failure.message)}</p>")


def _page(status: int, title: str, body: str) -> Response:
    return Response(status, _PAGE.format(title=title, body=body).encode(), _HEADERS)
