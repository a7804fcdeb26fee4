"""`/openapi.json`, and the page for trying its calls."""

import asyncio
from dataclasses import dataclass

from cordis_harness.api.pages import add_page
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.core.principal import Caller
from cordis_harness.dashboard import ASSETS
from cordis_harness.toolset import openapi_format
from cordis_harness.toolset.tools import Toolset
from cordis_runtime.http import Request, Response, json_response


@dataclass
class OpenApiRoutes:
    toolset: Toolset

    def add_to(self, router: Router) -> None:
        router.add("GET", "/openapi.json", Access.CALL, self._document)
        add_page(router, "docs", ASSETS, "docs.html")

    async def _document(self, request: Request, caller: Caller) -> Response:
        entries = await self.toolset.listing(caller, openapi_format.entry)
        return json_response(await asyncio.to_thread(openapi_format.document, entries))
