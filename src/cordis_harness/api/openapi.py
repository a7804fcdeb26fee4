"""`/openapi.json`, the route of each tool that it describes, and the page for trying them."""

from dataclasses import dataclass
from pathlib import Path

from cordis_harness.api.calls import answer
from cordis_harness.api.envelope import Envelope
from cordis_harness.api.pages import add_page
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.core.principal import Caller
from cordis_harness.toolset import openapi_format
from cordis_harness.toolset.toolset import Toolset
from cordis_runtime.http import Request, Response, json_response

_ENVELOPE = Envelope("http", "params")


@dataclass
class OpenApiRoutes:
    toolset: Toolset

    def add_to(self, router: Router) -> None:
        router.add("GET", "/openapi.json", Access.CALL, self._document)
        router.add("POST", openapi_format.TOOL_PATH, Access.CALL, self._call)
        add_page(router, "docs", Path(__file__).with_name("openapi_assets"))

    async def _document(self, request: Request, caller: Caller) -> Response:
        return json_response(openapi_format.document(await self.toolset.visible(caller)))

    async def _call(self, request: Request, caller: Caller) -> Response:
        call, fields = await _ENVELOPE.read(request, caller)
        tool = await self.toolset.find((request.path_params or {})["name"], caller)
        _ENVELOPE.fit(call, fields, tool.target)
        return await answer(tool.target, call)
