"""Adding, listing and revoking managed keys."""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from cordis_harness.api.envelope import parse_json
from cordis_harness.api.front import FrontDoor
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.auth.keys import new_api_key
from cordis_harness.auth.managed import ManagedKey, ManagedKeys
from cordis_harness.auth.patterns import pattern_problem
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.config.governance import ADMIN_WITH_DENY, ApiKey, hash_key
from cordis_harness.config.patch import converted
from cordis_harness.core.events import AdminAction, Events
from cordis_harness.core.failure import Failure, wrong_type
from cordis_harness.core.principal import Caller
from cordis_harness.database.errors import DatabaseError
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime.http import JSON_HEADERS, Request, Response, json_response

log = logging.getLogger("cordis.auth")

_ONLY_IN_THE_FILE = ("key", "key_hash", "first_key_hash")
_SETTINGS = tuple(name for name in ApiKey.__struct_fields__ if name not in _ONLY_IN_THE_FILE)
_MAX_NAME = 255
_MAX_BODY = 64 * 1024


@dataclass
class KeyRoutes:
    managed: ManagedKeys
    front: FrontDoor
    catalog: Catalog
    events: Events
    disconnect: Callable[[Caller, str], Awaitable[object]]  # the accounts of a name

    def add_to(self, router: Router) -> None:
        router.add("GET", "/api/v1/keys", Access.CHANGE, self._list)
        router.add("POST", "/api/v1/keys", Access.CHANGE, self._add)
        router.add("DELETE", "/api/v1/keys/{name}", Access.CHANGE, self._revoke)

    async def _list(self, request: Request, caller: Caller) -> Response:
        return json_response({"keys": list(map(_shown, await self.managed.listed()))})

    async def _add(self, request: Request, caller: Caller) -> Response:
        body, secret = await request.body(), new_api_key()
        request.survives_disconnect = True  # a change is never left unrecorded
        try:
            key, is_additional = _parsed(body, secret)
            warnings = self._review(key)
            added = _shown(await self.managed.add(key, caller.name, is_additional=is_additional))
        except Failure:
            self.events.emit(AdminAction(caller, "key_add", None, succeeded=False))
            raise
        self.events.emit(AdminAction(caller, "key_add", key.name, succeeded=True, detail=added))
        answer = json_codec.encode({**added, "key": secret, "warnings": warnings})
        return Response(201, answer, [*JSON_HEADERS, ("cache-control", "no-store")])

    async def _revoke(self, request: Request, caller: Caller) -> Response:
        request.survives_disconnect = True
        name = request.path_params["name"]
        try:
            revoked = await self.managed.revoke(name)
        except Failure as failure:
            # What was given is not recorded, as it may be a key, pasted by mistake.
            self.events.emit(AdminAction(caller, "key_revoke", None, succeeded=False))
            if failure.kind == "not_found" and name in self.front.gate.names:
                message = "That key is not a managed one; change the config, and reload"
                raise Failure("invalid_request", message) from None
            raise
        for id, name in revoked:
            self.events.emit(AdminAction(caller, "key_revoke", name, True, {"id": id}))
        name = revoked[0][1]  # what was given may be an id
        try:
            in_use = {key.name for key in await self.managed.listed()}
            if name not in in_use and name not in self.front.gate.names:
                await self.disconnect(caller, name)
        except DatabaseError:
            log.warning("a revoked key's connections stay stored, though no one can use them")
        return json_response({"revoked": [{"id": id, "name": name} for id, name in revoked]})

    def _review(self, key: ApiKey) -> list[str]:
        """Gives warnings. Raises Failure."""
        gate, warnings = self.front.gate, []
        if key.name in gate.names:
            message = f"The name {key.name!r} belongs to the config, or to the gateway itself"
            raise Failure("invalid_request", message, status=409)
        for field in ("allow", "deny"):
            for pattern in getattr(key, field) or ():
                if problem := pattern_problem(pattern, field == "deny", self.catalog.index):
                    message, is_fault = f"{field}: {problem[0]}", problem[1]
                    if is_fault:
                        raise _refusal(message)
                    warnings.append(message)
        if key.admin and key.deny:
            warnings.append(f"admin: {ADMIN_WITH_DENY}")
        if gate.trusts_local():
            warnings.append("from now on, callers on the gateway's machine need a key too")
        return warnings


def _parsed(body: bytes, secret: str) -> tuple[ApiKey, bool]:
    """The key, and whether it is an additional one for its name. Raises Failure."""
    if len(body) > _MAX_BODY:
        raise Failure("too_large", f"A key's settings take at most {_MAX_BODY} bytes")
    fields = parse_json(body)
    if type(fields) is not dict:
        raise Failure("invalid_request", "The body must be one JSON object")
    if type(is_additional := fields.pop("additional", False)) is not bool:
        raise wrong_type("additional", "true or false")
    for name, value in fields.items():
        if name not in _SETTINGS:
            raise _refusal(f"{shorten(name)}: unknown setting{did_you_mean(name, _SETTINGS)}")
        if name == "allow" and value is None:  # it would allow all
            raise _refusal('allow: write [] for nothing, or ["*"] for everything')
    try:
        key = converted(fields | {"key_hash": hash_key(secret)}, ApiKey)
    except ConfigError as error:
        raise _refusal(str(error).removeprefix(": ")) from None
    if len(key.name) > _MAX_NAME or "/" in key.name or not key.name.strip(". "):
        raise _refusal(f"name: it must fit in a URL's path: up to {_MAX_NAME} characters, no '/'")
    if key.expires_at is not None and key.expires_at <= time.time():
        raise _refusal("expires: that time has passed")
    return key, is_additional


def _shown(key: ManagedKey) -> dict[str, Any]:
    """Without its hash."""
    settings = {n: getattr(key.settings, n) for n in _SETTINGS} if key.settings else {}
    status = "unreadable" if not key.settings else "active"
    if key.holder and key.holder.has_expired:
        status = "expired"
    listed = {"id": key.id, "name": key.name, "status": status}
    history = {"added_at": key.added_at, "added_by": key.added_by}
    return listed | msgspec.to_builtins(settings) | history  # type: ignore[no-any-return]


def _refusal(message: str) -> Failure:
    return Failure("invalid_request", f"No key was added: {message}")
