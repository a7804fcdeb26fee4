"""`GET /.well-known/oauth-protected-resource`, for the gateway and for its MCP endpoint."""

import functools
from dataclasses import dataclass

from cordis_harness.api.front import FrontDoor
from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.auth.sign_in import METADATA_PATH, RESOURCE_PATHS
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_runtime.http import Request, Response, json_response


@dataclass
class SignInRoutes:
    front: FrontDoor

    def add_to(self, router: Router) -> None:
        for path in RESOURCE_PATHS:
            handler = functools.partial(self._metadata, path)
            router.add("GET", METADATA_PATH + path, Access.OPEN, handler)

    async def _metadata(self, path: str, request: Request, caller: Caller) -> Response:
        metadata = self.front.gate.sign_in.metadata(path)
        if metadata is None:
            raise Failure("not_found", "Signing in needs `auth.oidc` and `server.public_url`")
        return json_response(metadata)
