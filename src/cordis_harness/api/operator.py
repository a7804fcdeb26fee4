"""Plugins' health, the list of capabilities, reload and PATCH."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from cordis_harness.api.envelope import parse_json
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.catalog import report
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.plugin import Plugin
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_protocol.findings import ConfigError
from cordis_protocol.names import did_you_mean, shorten
from cordis_runtime.http import Request, Response, json_response

T = TypeVar("T")


@dataclass
class OperatorRoutes:
    catalog: Catalog
    reload: Callable[[Caller], Awaitable[None]]
    patch: Callable[[Caller, str, Any], Awaitable[list[str]]]

    def add_to(self, router: Router) -> None:
        router.add("GET", "/health/plugins", Access.CALL, self._plugin_health)
        router.add("GET", "/api/v1/capabilities", Access.CALL, self._capabilities)
        router.add("GET", "/api/v1/capabilities/{id}/config", Access.OPERATE, self._config)
        router.add("PATCH", "/api/v1/capabilities/{id}/config", Access.CHANGE, self._patch)
        router.add("POST", "/api/v1/reload", Access.CHANGE, self._reload)

    async def _plugin_health(self, request: Request, caller: Caller) -> Response:
        now = time.monotonic()
        return json_response({p.name: report.health(p, now) for p in self._visible(caller)})

    async def _capabilities(self, request: Request, caller: Caller) -> Response:
        await self.catalog.settled()
        now = time.monotonic()
        return json_response([report.capability(p, caller, now) for p in self._visible(caller)])

    async def _config(self, request: Request, caller: Caller) -> Response:
        return json_response(_config_of(self._named(request)))

    async def _patch(self, request: Request, caller: Caller) -> Response:
        name = self._named(request).name
        patch = parse_json(await request.body())
        warnings = await _change(request, self.patch, caller, name, patch)
        return json_response(_config_of(self._named(request)) | {"warnings": warnings})

    async def _reload(self, request: Request, caller: Caller) -> Response:
        await _change(request, self.reload, caller)
        return json_response({"status": "reloaded", "plugins": list(self.catalog.plugins)})

    def _visible(self, caller: Caller) -> list[Plugin]:
        return [p for p in self.catalog.plugins.values() if report.is_visible(p, caller)]

    def _named(self, request: Request) -> Plugin:
        name = request.path_params["id"]
        if name not in self.catalog.plugins:
            raise Failure(
                "not_found",
                f"There is no plugin {shorten(name)!r}{did_you_mean(name, self.catalog.plugins)}",
            )
        return self.catalog.plugins[name]


def _config_of(plugin: Plugin) -> dict[str, Any]:
    policies = plugin.policies
    effective = {name: policies.in_force(each[0]) for name, each in plugin.variants().items()}
    return {
        "id": plugin.name,
        "overrides": policies.override,
        "effective": effective,
        "scaling": policies.scaling and msgspec.structs.asdict(policies.scaling),
    }


async def _change(request: Request, action: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    request.survives_disconnect = True  # a change is never left half made
    try:
        return await action(*arguments)
    except ConfigError as error:
        faults = [str(finding) for finding in error.findings]
        raise Failure("invalid_request", f"Nothing was changed: {error}", faults=faults) from None
