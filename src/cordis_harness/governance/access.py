"""The one check that every request passes: who is it, and may they use this route?"""

import enum
import hashlib
from urllib.parse import urlsplit

from cordis_harness.config.harness import Config
from cordis_harness.core.caller import Caller
from cordis_harness.core.failure import Failure
from cordis_harness.governance.keys import admin_key
from cordis_protocol.http import Request, is_loopback

_FORWARDING_HEADERS = (
    "forwarded",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "via",
)
_LOCAL = Caller("local")


class Access(enum.Enum):
    OPEN = enum.auto()  # anyone
    CALL = enum.auto()  # any caller; handlers show and serve only what the caller may use
    METRICS = enum.auto()
    OPERATE = enum.auto()  # reading an operator's data
    CHANGE = enum.auto()  # always needs an admin key


class Gate:
    """Built anew on each reload."""

    def __init__(self, config: Config) -> None:
        settings = config.settings
        self._origins = settings.server.cors_allowed_origins
        keys = settings.auth.keys if settings.auth else ()
        self._callers = {_digest(k.key): Caller(k.name, k.allow, admin=k.admin) for k in keys}
        self._trusts_local = settings.auth is None and is_loopback(settings.server.host)
        if settings.auth is None:
            self._callers[_digest(admin_key(config.data_dir))] = Caller("admin", admin=True)

    def allows_origin(self, origin: str) -> bool:
        return origin in self._origins or "*" in self._origins

    async def admit(self, request: Request, access: Access) -> Caller:
        """Raises Failure."""
        origin = request.headers.get("origin")
        if origin and not self.allows_origin(origin) and origin.partition("://")[2] != request.host:
            raise Failure("forbidden", "This Origin is not in server.cors_allowed_origins")
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if key and scheme.lower() == "bearer":
            caller = self._callers.get(_digest(key.strip()))
            if caller is None:
                raise Failure("unauthenticated", "The key is not known")
            if access is not Access.CALL and not caller.admin:
                raise Failure("forbidden", "This needs an admin key")
            return caller
        if self._trusts_local and not _names_this_machine(request.host):
            raise Failure("forbidden", "A request for another Host needs a key")
        forwarded = any(name in request.headers for name in _FORWARDING_HEADERS)
        if not self._trusts_local or forwarded or access is Access.CHANGE:
            raise Failure(
                "unauthenticated", "This needs a key, sent as `Authorization: Bearer KEY`"
            )
        return _LOCAL


def _digest(key: str) -> bytes:
    # Looking up a hash leaks nothing about a key through timing.
    return hashlib.sha256(key.encode()).digest()


def _names_this_machine(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
