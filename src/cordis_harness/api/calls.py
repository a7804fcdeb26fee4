"""`POST /v1/plugins/call`, and the route of each tool that `/openapi.json` describes."""

import functools
from dataclasses import dataclass
from typing import Any

from cordis_harness.api import answers, streamed
from cordis_harness.api.envelope import Envelope
from cordis_harness.api.router import Router
from cordis_harness.api.runs import answer_as_run, asks_for_run
from cordis_harness.auth.access import Access
from cordis_harness.core.call import Name
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Dispatch
from cordis_harness.runs.runs import Runs
from cordis_harness.toolset.openapi_format import TOOL_PATH
from cordis_protocol import large_json
from cordis_runtime.http import Request, Response


def _name_in_body(request: Request, fields: dict[str, Any]) -> Name:
    plugin, method = fields.get("plugin"), fields.get("method")
    if not (target := fields.get("target")):
        return Name("method", plugin, method)
    if plugin or method:
        raise Failure("invalid_request", "Give `target`, or `plugin` and `method`")
    return Name("target", target)


_BY_BODY = Envelope("params", _name_in_body, ("plugin", "method", "target"))
_BY_PATH = Envelope("params", lambda request, _: Name("tool", request.path_params["name"]))


@dataclass
class CallRoutes:
    dispatch: Dispatch
    runs: Runs

    def add_to(self, router: Router) -> None:
        for path, envelope in (("/v1/plugins/call", _BY_BODY), (TOOL_PATH, _BY_PATH)):
            router.add("POST", path, Access.CALL, functools.partial(self._call, envelope))

    async def _call(self, envelope: Envelope, request: Request, caller: Caller) -> Response | None:
        call, adapt = await envelope.read(request, caller)
        if asks_for_run(request):
            return await answer_as_run(self.runs, request, call, adapt)
        if streamed.wants_events(request):
            return await streamed.with_progress(request, call, self.dispatch.call(call, adapt))
        result = (await self.dispatch.call(call, adapt)).result
        response = answers.response_of(result, answers.body_of(call, result))
        if len(response.body) >= large_json.LARGE:
            await large_json.let_others_run()
            del result  # freeing it takes as long again, and so will freeing the params
            await large_json.let_others_run()
        return response
