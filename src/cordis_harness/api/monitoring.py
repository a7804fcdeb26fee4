"""What probes, scrapers and plugins read of the gateway itself."""

from collections.abc import Callable
from dataclasses import dataclass

from cordis_harness.api.front import FrontDoor
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.auth.keys import Keys
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.principal import Caller
from cordis_harness.runs.runs import Runs
from cordis_harness.telemetry.recorder import Recorder
from cordis_runtime.http import Request, Response, json_response


@dataclass
class MonitoringRoutes:
    catalog: Catalog
    recorder: Recorder
    front: FrontDoor
    keys: Keys
    unready_reason: Callable[[], str | None]
    runs: Runs

    def add_to(self, router: Router) -> None:
        router.add("GET", "/health", Access.OPEN, self._health)
        router.add("GET", "/ready", Access.OPEN, self._ready)
        router.add("GET", "/.well-known/jwks.json", Access.OPEN, self._public_keys)
        router.add("GET", "/metrics", Access.METRICS, self._metrics)

    async def _health(self, request: Request, caller: Caller) -> Response:
        return json_response({"status": "UP"})

    async def _ready(self, request: Request, caller: Caller) -> Response:
        if reason := self.unready_reason():
            return json_response({"status": "NOT_READY", "reason": reason}, 503)
        return json_response({"status": "READY"})

    async def _public_keys(self, request: Request, caller: Caller) -> Response:
        return json_response(self.keys.signing.jwks)

    async def _metrics(self, request: Request, caller: Caller) -> Response:
        from cordis_harness.telemetry import metrics  # its library would slow the start

        runs = await self.runs.parts.storage.unfinished(), self.runs.executor.ended
        plugins = list(self.catalog.plugins.values())
        text = await metrics.exposition(
            self.recorder, plugins, self.front.in_flight, self.front.admission.budget.held, *runs
        )
        return Response(200, text, [("content-type", metrics.CONTENT_TYPE)])
