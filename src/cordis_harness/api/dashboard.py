"""The dashboard's page and data. The data's shape serves the page, and may change with it."""

import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cordis_harness.api.pages import add_page
from cordis_harness.api.router import Handler, Router
from cordis_harness.auth.access import Access
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY, Caller
from cordis_harness.core.target import Target
from cordis_harness.dashboard import (
    ASSETS,
    approvals,
    callers,
    changes,
    circuits,
    drift,
    errors,
    history,
    inventory,
    pipeline_view,
    traffic,
)
from cordis_harness.dashboard.audited import AuditSearch
from cordis_harness.dashboard.window import RANGES, Window
from cordis_harness.lock.guard import LockGuard
from cordis_harness.lock.history import ToolHistory
from cordis_harness.runs.runs import Runs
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
    audit_directory: Path | None
    runs: Runs
    lock: LockGuard
    tool_history: ToolHistory

    def add_to(self, router: Router) -> None:
        add_page(router, "ui", ASSETS)
        self._audit = AuditSearch(self.audit_directory)
        router.add("GET", "/api/v1/dashboard/state", Access.APPROVE, self._state)
        router.add("GET", "/api/v1/dashboard/run", Access.CALL, self._run)
        for view in (
            self.traffic,
            self.circuits,
            self.errors,
            self.pipeline,
            self.traces,
            self.trace,
            self.audited,
            self.targets,
            self.contract,
            self.callers,
            self.drift,
            self.changes,
        ):
            router.add("GET", f"/api/v1/dashboard/{view.__name__}", Access.OPERATE, _served(view))

    async def _state(self, request: Request, caller: Caller) -> Response:
        """An approver is told of nothing but runs."""
        state = {
            "version": __version__,
            "viewer": {"name": caller.name, "operates": caller.operates},
            "waiting": await approvals.waiting(self.runs, caller),
        }
        return _response(state | self._inventory() if caller.operates else state)

    async def _run(self, request: Request, caller: Caller) -> Response:
        """For whoever may see the run, as the form on `/docs` follows its own."""
        run = await self.runs.peek(caller, request.query.get("id", ""))
        return _response({"stage": approvals.stage(run)})

    def _inventory(self) -> dict[str, Any]:
        now = time.monotonic()
        runs = {id: sum(tally.calls.values()) for (id,), tally in self.recorder.pipelines.items()}
        return {
            "unready": list(filter(None, [self.unready_reason()])),
            "plugins": [
                inventory.plugin_state(plugin, now) | {"withheld": self.lock.withheld_count(plugin)}
                for plugin in self.catalog.plugins.values()
            ],
            "pipelines": [
                {"id": id, "runs": runs.get(id, 0), "faults": pipeline_view.faults_of(target)}
                for id, target in self._pipelines().items()
            ],
        }

    async def traffic(self, query: Query) -> Any:
        view = await traffic.view(self.recorder, _window(query), query.get("search", ""))
        since = view["window"]["starts_at"]
        return view | {"changed": changes.changed_since(self.tool_history, since)}

    async def circuits(self, query: Query) -> Any:
        plugins, page = self.catalog.plugins.values(), _number(query, "page") or 0
        return circuits.view(plugins, time.monotonic(), query.get("search", ""), page)

    async def errors(self, query: Query) -> Any:
        return errors.view(self.recorder, _window(query), query.get("plugin"), query.get("method"))

    async def pipeline(self, query: Query) -> Any:
        name = query.get("id", "")
        if (target := self._pipelines().get(name)) is None:
            raise Failure("not_found", f"There is no pipeline {shorten(name)!r}")
        return pipeline_view.view(target, self.catalog, self.recorder, _window(query))

    async def traces(self, query: Query) -> Any:
        return history.search(self.recorder.traces, query.get("search", ""))

    async def trace(self, query: Query) -> Any:
        """Null once it has left the memory."""
        trace = history.find(self.recorder.traces, query.get("id", ""), query.get("span"))
        return trace and history.waterfall(trace)

    async def audited(self, query: Query) -> Any:
        return await self._audit.step(query.get("id", ""), _number(query, "before"))

    async def targets(self, query: Query) -> Any:
        return [
            {"plugin": target.plugin, "method": target.method.name, "kind": target.kind}
            for target in self.catalog.index.visible(GATEWAY)
            if query.get("plugin") in (None, target.plugin)
        ]

    async def contract(self, query: Query) -> Any:
        target = self.catalog.index.find(query.get("plugin"), query.get("method"), GATEWAY)
        return inventory.contract(target)

    async def callers(self, query: Query) -> Any:
        search, chosen = query.get("search", ""), query.get("name")
        return await callers.view(self.recorder.callers, _window(query), search, chosen)

    async def drift(self, query: Query) -> Any:
        return drift.view(self.recorder, self.catalog.index)

    async def changes(self, query: Query) -> Any:
        plugins = self.catalog.plugins
        if (name := query.get("plugin")) is not None:
            if name not in plugins:
                raise Failure("not_found", f"There is no plugin {shorten(name)!r}")
            plugins = {name: plugins[name]}
        return await changes.view(plugins, self.lock, self.tool_history)

    def _pipelines(self) -> dict[str, Target]:
        return {t.plugin: t for t in self.catalog.index.targets if t.kind == "pipeline"}


def _served(view: Callable[[Query], Awaitable[Any]]) -> Handler:
    async def handle(request: Request, caller: Caller) -> Response:
        return _response(await view(request.query))

    return handle


def _response(data: Any) -> Response:
    return Response(200, json_codec.encode(data), _HEADERS)


def _window(query: Query) -> Window:
    if step_s := RANGES.get(query.get("range", "5m")):
        return Window(step_s, time.monotonic())
    raise Failure("invalid_request", f"`range` is one of {', '.join(RANGES)}")


def _number(query: Query, name: str) -> int | None:
    if name in query and not re.fullmatch("[0-9]{1,19}", query[name]):
        raise Failure("invalid_request", f"`{name}` is a whole number")
    return int(query[name]) if name in query else None
