"""Public keys for verifying JWTs, fetched from a URL and kept while it is down."""

import asyncio
import http.client
import logging
import math
import ssl
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jwt

from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError, Finding
from cordis_runtime.http import is_loopback
from cordis_runtime.outgoing import USER_AGENT, split_login
from cordis_runtime.tasks import spawn

log = logging.getLogger("cordis.keys")

_FRESH_S = 300
_USABLE_S = 86_400  # while they cannot be fetched again
_FETCH_TIMEOUT_S = 5
_MAX_DOCUMENT = 1024 * 1024

PublicKeys = dict[str | None, jwt.PyJWK]


class KeysUnavailableError(Exception):
    pass


def public_keys(document: Any) -> PublicKeys:
    """A key set's public keys, by `kid`. Symmetric keys are left out: a reader could sign."""
    try:
        keys = jwt.PyJWKSet.from_dict(document).keys
    except (jwt.PyJWTError, AttributeError, TypeError, KeyError):
        raise ValueError("it is not a JSON Web Key Set") from None
    return {k.key_id: k for k in keys if k.key_type != "oct" and k.public_key_use in (None, "sig")}


class RemoteKeys:
    """A cached JWKS. `fetch` gives it; that runs in a thread, and raises OSError or ValueError.

    Fetches are `pause_s` apart at least, as anyone can send a token that names an unknown key.
    """

    def __init__(
        self,
        owner: str,
        fetch: Callable[[], Any],
        pause_s: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._owner = owner
        self._fetch = fetch
        self._pause_s = pause_s
        self._clock = clock
        self._keys: PublicKeys = {}
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    def take_over(self, other: "RemoteKeys") -> None:
        self._keys, self._fetched_at = other._keys, other._fetched_at

    async def find(self, kid: str | None) -> jwt.PyJWK | None:
        """The key with that id. A known one waits for no fetch. Raises KeysUnavailableError."""
        now, key = self._clock(), self._known(kid)
        wanted = key is None or now - self._fetched_at > _FRESH_S
        if wanted and not self._fetching:
            self._fetching = spawn(self._refresh())
        if key is None and self._fetching:
            await asyncio.shield(self._fetching)
        if self._clock() - self._fetched_at > _USABLE_S:
            raise KeysUnavailableError
        return self._known(kid)

    def _known(self, kid: str | None) -> jwt.PyJWK | None:
        if self._clock() - self._fetched_at > _USABLE_S:
            return None
        if kid is None and len(self._keys) == 1:
            return next(iter(self._keys.values()))
        return self._keys.get(kid)

    async def _refresh(self) -> None:
        try:
            await asyncio.sleep(max(0, self._tried_at + self._pause_s - self._clock()))
            self._keys = public_keys(await asyncio.to_thread(self._fetch))
            self._fetched_at = self._clock()
        except (OSError, ValueError) as error:
            log.warning("the keys of %s cannot be fetched: %s", self._owner, error)
        finally:
            self._fetching, self._tried_at = None, self._clock()


def tls_context(ca_cert: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_cert)
    except OSError:
        raise ConfigError(Finding("not a readable PEM certificate", ca_cert)) from None


def fetch_json(url: str, tls: ssl.SSLContext) -> dict[str, Any]:
    """GETs a JSON object, with no redirects. Only https to another machine uses a proxy."""
    url, login = split_login(url)
    parts, request = urlsplit(url), urllib.request.Request(url, headers=USER_AGENT | login)
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=tls))
    opener.add_handler(urllib.request.UnknownHandler())
    if parts.scheme == "https" and not is_loopback(parts.hostname or ""):
        opener.add_handler(urllib.request.ProxyHandler())
    try:
        with opener.open(request, timeout=_FETCH_TIMEOUT_S) as response:
            if response.status != 200:
                raise ValueError(f"it answered HTTP {response.status}")
            document = json_codec.decode(response.read(_MAX_DOCUMENT))
    except http.client.HTTPException:
        raise ValueError("it did not answer in HTTP") from None
    if not isinstance(document, dict):
        raise ValueError("its answer is not a JSON object")
    return document
