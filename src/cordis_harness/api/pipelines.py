"""`GET /api/v1/pipelines` and `POST /api/v1/pipelines/{id}/run`."""

from dataclasses import dataclass
from typing import Any

from cordis_harness.api import streamed
from cordis_harness.api.envelope import Envelope
from cordis_harness.api.router import Router
from cordis_harness.api.runs import answer_as_run, asks_for_run
from cordis_harness.auth.access import Access
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.call import Name
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Dispatch, Target
from cordis_harness.pipelines.registry import bound_of, graph_of
from cordis_harness.runs.runs import Runs
from cordis_runtime.http import Request, Response, json_response

_ENVELOPE = Envelope("input", lambda request, _: Name("pipeline", request.path_params["id"]))


@dataclass
class PipelineRoutes:
    dispatch: Dispatch
    runs: Runs
    catalog: Catalog

    def add_to(self, router: Router) -> None:
        router.add("GET", "/api/v1/pipelines", Access.CALL, self._list)
        router.add("POST", "/api/v1/pipelines/{id}/run", Access.CALL, self._run)

    async def _list(self, request: Request, caller: Caller) -> Response:
        await self.catalog.settled()
        visible = self.catalog.index.visible(caller)
        return json_response([_entry(t, caller) for t in visible if t.kind == "pipeline"])

    async def _run(self, request: Request, caller: Caller) -> Response | None:
        call, adapt = await _ENVELOPE.read(request, caller)
        if asks_for_run(request):
            return await answer_as_run(self.runs, request, call, adapt)
        running = self.dispatch.call(call, adapt)
        if streamed.wants_events(request):
            return await streamed.with_progress(request, call, running)
        return await streamed.answer(request, call, (await running).result)


def _entry(target: Target, caller: Caller) -> dict[str, Any]:
    bound = bound_of(target)
    status = "REJECTED" if bound.faults else "READY" if bound.is_checked else "UNCHECKED"
    return {
        "id": target.id,
        "description": target.method.spec.description,
        "status": status,
        # They name files and other plugins.
        "faults": [str(fault) for fault in bound.faults] if caller.unrestricted else [],
        "idempotent": target.idempotent,
        "input_schema": target.method.input.published,
        **graph_of(target),
    }
