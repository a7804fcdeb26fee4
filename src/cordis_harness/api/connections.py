"""`/v1/connections`: a principal's own credentials for backends. None is ever shown.

An admin can remove anyone's, and can neither list nor make them.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from cordis_harness.api.envelope import checked_fields, parse_json
from cordis_harness.api.mcp.exchange import principal_of
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.events import AdminAction, Events
from cordis_harness.core.failure import Failure, wrong_type
from cordis_harness.core.principal import Caller, Identity
from cordis_harness.credentials.broker import Broker, accounts_at, takes_no_connections
from cordis_runtime.http import Request, Response, json_response

if TYPE_CHECKING:
    from cordis_harness.credentials.store import Deleted, Row

_ALL, _ONE = "/v1/connections", "/v1/connections/{plugin}"
_WHOSE = ("caller", "user_id", "plugin")
_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,19}")


@dataclass
class ConnectionRoutes:
    broker: Broker
    catalog: Catalog
    events: Events

    def add_to(self, router: Router) -> None:
        router.add("GET", _ALL, Access.CALL, self._list)
        router.add("GET", _ONE, Access.CALL, self._show)
        router.add("PUT", _ONE, Access.CALL, self._put)
        router.add("POST", f"{_ONE}/confirm", Access.CALL, self._confirm)
        router.add("DELETE", _ALL, Access.CALL, self._delete)
        router.add("DELETE", _ONE, Access.CALL, self._delete)
        router.add("DELETE", "/api/v1/connections", Access.CHANGE, self._delete_others)

    async def delete_named(
        self, by: Caller, name: str, users: Sequence[Any] = (), plugin: str | None = None
    ) -> Counter[str]:
        """Gives their number at each plugin. Raises DatabaseError."""
        assert self.broker.store
        return await self._finish(
            by, await self.broker.store.delete_named(name, users, plugin), name
        )

    async def _list(self, request: Request, caller: Caller) -> Response:
        identity, listed = _identity(request, caller), []
        for name, plugin in list(self.catalog.plugins.items()):
            settings = plugin.source.config.credentials
            if settings and settings.type == "per_user" and self._reaches(caller, name):
                row = await accounts_at(self.catalog, name).stored(identity)
                listed.append(self._entry(name, identity, row))
        return json_response({"connections": listed})

    async def _show(self, request: Request, caller: Caller) -> Response:
        plugin, identity = self._plugin(request, caller), _identity(request, caller)
        row = await accounts_at(self.catalog, plugin).stored(identity)
        return json_response(self._entry(plugin, identity, row))

    async def _put(self, request: Request, caller: Caller) -> Response:
        plugin = self._plugin(request, caller)
        accounts = accounts_at(self.catalog, plugin)
        token, identity = await _read(request, caller, "token")
        await accounts.connect_secret(identity, token)
        self.events.emit(AdminAction(caller, "connect", plugin, succeeded=True))
        return json_response(self._entry(plugin, identity, await accounts.stored(identity)))

    async def _confirm(self, request: Request, caller: Caller) -> Response:
        plugin = self._plugin(request, caller)
        accounts_at(self.catalog, plugin)
        from cordis_harness.credentials.flows import confirm  # it is slow to import

        state, identity = await _read(request, caller, "state")
        return json_response({"url": await confirm(self.broker, plugin, state, identity)})

    async def _delete(self, request: Request, caller: Caller) -> Response:
        """Also those of a plugin that is gone, or that the caller may no longer use."""
        if await request.body():
            raise Failure("invalid_request", "DELETE takes no body; name a user with `?user_id=`")
        plugin = request.path_params.get("plugin")
        identity = _identity(request, caller)
        request.survives_disconnect = True  # a change is never left unrecorded
        assert self.broker.store
        deleted = await self._finish(
            caller, await self.broker.store.delete_own(identity, plugin), None
        )
        if plugin and not deleted:
            accounts_at(self.catalog, self._plugin(request, caller))
        return json_response({"deleted": sorted(deleted)})

    async def _delete_others(self, request: Request, caller: Caller) -> Response:
        """A slip must not widen it, so an empty or unknown parameter is refused."""
        given = parse_qsl(request.scope.query_string, keep_blank_values=True)
        query = {key: value for key, value in given if value and key in _WHOSE}
        if len(query) != len(given) or "caller" not in query or await request.body():
            message = "The query takes `caller`, and may narrow that by `user_id` and `plugin`"
            raise Failure("invalid_request", message)
        request.survives_disconnect = True
        users: list[Any] = [query["user_id"]] if "user_id" in query else []
        if users and _NUMBER.fullmatch(users[0]):  # a query has no types
            users.append(int(users[0]))
        deleted = await self.delete_named(caller, query["caller"], users, query.get("plugin"))
        return json_response({"deleted": dict(sorted(deleted.items()))})

    async def _finish(self, by: Caller, deleted: "list[Deleted]", of: str | None) -> Counter[str]:
        from cordis_harness.credentials.removal import finish  # it is slow to import

        counts = Counter(plugin for plugin, _ in deleted)
        for plugin, count in counts.items():
            detail = {"of": of, "connections": count} if of else None
            self.events.emit(AdminAction(by, "disconnect", plugin, True, detail))
        await finish(self.broker, self.catalog, deleted)
        return counts

    def _plugin(self, request: Request, caller: Caller) -> str:
        if not self._reaches(caller, name := request.path_params["plugin"]):
            raise takes_no_connections(name)
        return name

    def _reaches(self, caller: Caller, plugin: str) -> bool:
        """Directly, as a pipeline's node, or as a backup."""
        if caller.may(plugin) or caller.is_denied(plugin):
            return caller.may(plugin)
        return any(
            plugin in (target.plugin, *target.calls, *(name for name, _ in target.nodes))
            for target in self.catalog.index.visible(caller)
        )

    def _entry(self, plugin: str, identity: Identity, row: "Row | None") -> dict[str, Any]:
        entry: dict[str, Any] = {"plugin": plugin, "connected": bool(row)}
        if row:
            since = datetime.fromtimestamp(row.connection.connected_at, UTC)
            entry["connected_at"] = f"{since:%Y-%m-%dT%H:%M:%SZ}"
        return entry | ({"url": url} if (url := self.broker.link_for(plugin, identity)) else {})


async def _read(request: Request, caller: Caller, key: str) -> tuple[str, Identity]:
    known = frozenset((key, "context"))
    fields = checked_fields(parse_json(await request.body()), known, key)
    if not isinstance(fields.get(key), str):
        raise wrong_type(key, "a string")
    return fields[key], _identity(request, caller, fields.get("context"))


def _identity(request: Request, caller: Caller, context: Any = None) -> Identity:
    """A slip must not put a user's credential under the application's own name."""
    query = parse_qsl(request.scope.query_string, keep_blank_values=True)
    if query and (context is not None or [name for name, _ in query] != ["user_id"]):
        raise Failure("invalid_request", "The query takes only `user_id`, in place of a `context`")
    return principal_of(request, caller, {"cordis/context": dict(query) or context}).identity
