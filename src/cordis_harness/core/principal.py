"""Who a call is for, and what its caller may reach."""

import fnmatch
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from cordis_protocol import json_codec

Identity = tuple[str, str | bytes | None]  # the caller, and the user
_MAX_KEPT_ID = 256

# They differ from one token to the next, and say nothing of its holder.
_PER_TOKEN_CLAIMS = frozenset(("exp", "nbf", "iat", "jti", "uti", "aio", "rh"))


class Principal(msgspec.Struct, frozen=True):
    """A caller together with the user that it speaks for, if any.

    Only the two together name someone: another caller may give the same `user`.
    """

    caller: str
    user: Any = None  # the token's subject; else `context.user_id`, on the caller's word
    claims: dict[str, Any] = {}  # of the caller's own token, verified
    account: str | None = None  # `KIND:ID`, of a key or an issuer: names pass to others

    @property
    def owner(self) -> str:
        """The caller, as what it stores is kept: `caller` is only its name."""
        return self.caller if self.account is None else f":{self.account}:{self.caller}"

    @property
    def identity(self) -> Identity:
        """What its state is kept under. An id that is no short string is hashed: 1 is not "1"."""
        user = self.user
        if user is None or (type(user) is str and len(user) <= _MAX_KEPT_ID):
            return self.owner, user
        return self.owner, json_codec.digest(user).encode()


def name_in(identity: Identity) -> str:
    """The caller's, without its account."""
    owner = identity[0]
    return owner.split(":", 3)[3] if owner.startswith(":") else owner


class Patterns:
    """Patterns of plugins, pipelines and `plugin/method`."""

    def __init__(self, patterns: Iterable[str]) -> None:
        patterns = list(patterns)
        patterns += [p.removesuffix("/*") for p in patterns if p.partition("/")[2] == "*"]
        # Apart, or `*-read`, meant for plugins, would also match `admin/delete-read`.
        self._plugins = any_of(pattern for pattern in patterns if "/" not in pattern)
        self._methods = any_of(pattern for pattern in patterns if "/" in pattern)

    def match(self, plugin: str, method: str | None = None) -> bool:
        """With no `method`: whether they match the whole plugin."""
        if self._plugins.match(plugin):
            return True
        return method is not None and bool(self._methods.match(f"{plugin}/{method}"))


class Caller:
    """The holder of a key or token. With a `user`, it cannot speak for another."""

    max_result_chars: int | None = None
    access_token: str | None = None  # the one that it came with, for token exchange
    is_revoked = False

    def __init__(
        self,
        name: str,
        allow: Iterable[str] = ("*",),
        deny: Iterable[str] = (),
        *,
        admin: bool = False,
        approver: bool = False,
        account: str | None = None,
        claims: dict[str, Any] | None = None,
        user: str | None = None,
    ) -> None:
        self.name = name
        self.is_verified = bool(claims) or user is not None  # whether `verified` has work to do
        allow, self.deny = tuple(allow), tuple(deny)
        self.admin = admin and not self.deny  # an admin sees every tool, and can add keys
        self.approver = approver or admin  # it may decide on the calls of others
        self.claims = claims or {}
        self._itself = Principal(name, user, self.claims, account)
        self.identity = self._itself.identity  # when it speaks for no one else
        self._verified = {k: v for k, v in self.claims.items() if k not in _PER_TOKEN_CLAIMS}
        if user is not None:
            self._verified["user_id"] = user
        self.unrestricted = "*" in allow and not self.deny
        self._allowed, self._denied = Patterns(allow), Patterns(self.deny)

    @property
    def operates(self) -> bool:
        """Whether it may see all of the gateway, and cancel anyone's run."""
        return self.admin or self is LOCAL

    def verified(self, context: dict[str, Any]) -> dict[str, Any]:
        """The context, with what the token says in place of the caller's own word."""
        if not context:
            return self._verified.copy()
        return {k: self.claims.get(k, v) for k, v in context.items()} | self._verified

    def principal(self, context: dict[str, Any]) -> Principal:
        user = context.get("user_id")
        if user is None or self._itself.user is not None:
            return self._itself
        return Principal(self.name, user, self.claims, self._itself.account)

    def identity_of(self, principal: Principal) -> Identity:
        """`principal.identity`, which is at hand for most calls."""
        return self.identity if principal is self._itself else principal.identity

    def may(self, plugin: str, method: str | None = None) -> bool:
        return self.unrestricted or (
            self._allowed.match(plugin, method)
            and not (self.deny and self._denied.match(plugin, method))
        )

    def is_denied(self, plugin: str, method: str | None = None) -> bool:
        """Unlike a missing `allow`, this also holds for a pipeline's nodes and for backups."""
        return bool(self.deny) and self._denied.match(plugin, method)


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


GATEWAY = Caller("gateway")  # for calls that the gateway makes for itself
LOCAL = Caller("local")  # someone on this machine, with no key
