"""The dashboard's page and data. The data's shape serves the page, and may change with it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cordis_harness.api.pages import add_page
from cordis_harness.api.router import Handler, Router
from cordis_harness.auth.access import Access
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY, Caller
from cordis_harness.core.target import Target
from cordis_harness.dashboard import ASSETS, history, inventory, pipeline_view
from cordis_harness.telemetry.recorder import Recorder
from cordis_protocol import __version__, json_codec
from cordis_protocol.names import shorten
from cordis_runtime.http import JSON_HEADERS, Request, Response

Query = dict[str, str]
_HEADERS = [*JSON_HEADERS, ("cache-control", "no-store")]


@dataclass
class DashboardRoutes:
    catalog: Catalog
    recorder: Recorder
    unready_reason: Callable[[], str | None]

    def add_to(self, router: Router) -> None:
        add_page(router, "ui", ASSETS)
        for view in (
            self.state,
            self.traffic,
            self.errors,
            self.pipeline,
            self.traces,
            self.trace,
            self.targets,
            self.contract,
        ):
            router.add("GET", f"/api/v1/dashboard/{view.__name__}", Access.OPERATE, _served(view))

    def state(self, query: Query) -> Any:
        now = time.monotonic()
        runs = {id: sum(tally.calls.values()) for (id,), tally in self.recorder.pipelines.items()}
        return {
            "version": __version__,
            "unready": list(filter(None, [self.unready_reason()])),
            "plugins": [inventory.plugin_state(p, now) for p in self.catalog.plugins.values()],
            "pipelines": [{"id": id, "runs": runs.get(id, 0)} for id in self._pipelines()],
        }

    def traffic(self, query: Query) -> Any:
        return history.traffic(self.recorder, _window(query), query.get("search", ""))

    def errors(self, query: Query) -> Any:
        return history.errors(self.recorder, _window(query))

    def pipeline(self, query: Query) -> Any:
        name = query.get("id", "")
        if (target := self._pipelines().get(name)) is None:
            raise Failure("not_found", f"There is no pipeline {shorten(name)!r}")
        return pipeline_view.view(target, self.catalog, self.recorder, _window(query))

    def traces(self, query: Query) -> Any:
        return history.recent_traces(self.recorder, query.get("search", ""))

    def trace(self, query: Query) -> Any:
        """By the id of the trace or of its root span. Null once it is forgotten."""
        wanted = query.get("id")
        found = (t for t in self.recorder.traces if wanted in (t[-1].span_id, t[-1].trace_id))
        return next(map(history.waterfall, found), None)

    def targets(self, query: Query) -> Any:
        return [
            {"plugin": target.plugin, "method": target.method.name, "kind": target.kind}
            for target in self.catalog.index.visible(GATEWAY)
            if query.get("plugin") in (None, target.plugin)
        ]

    def contract(self, query: Query) -> Any:
        target = self.catalog.index.find(query.get("plugin"), query.get("method"), GATEWAY)
        return inventory.contract(target)

    def _pipelines(self) -> dict[str, Target]:
        return {t.plugin: t for t in self.catalog.index.targets if t.kind == "pipeline"}


def _served(view: Callable[[Query], Any]) -> Handler:
    async def handle(request: Request, caller: Caller) -> Response:
        return Response(200, json_codec.encode(view(request.query)), _HEADERS)

    return handle


def _window(query: Query) -> history.Window:
    if step_s := history.RANGES.get(query.get("range", "5m")):
        return history.Window(step_s, time.monotonic())
    raise Failure("invalid_request", f"`range` is one of {', '.join(history.RANGES)}")
