"""Which handler serves a path, and who may use it."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cordis_harness.auth.access import Access
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_runtime.http import Request, Response

# Returns None after streaming its answer. A Failure that it raises is answered, and recorded as
# a refusal, by the front door; so it answers the failures of targets itself.
Handler = Callable[[Request, Caller], Awaitable[Response | None]]
Refusal = Callable[[Failure], Response]


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str  # `{name}` stands for one segment
    access: Access
    handler: Handler
    refusal: Refusal | None = None  # if the path's protocol has errors of its own form


class Router:
    def __init__(self) -> None:
        self.routes: list[Route] = []
        self._fixed: dict[tuple[str, str], Route] = {}
        self._patterns: list[tuple[re.Pattern[str], Route]] = []

    def add(
        self,
        method: str,
        path: str,
        access: Access,
        handler: Handler,
        refusal: Refusal | None = None,
    ) -> None:
        route = Route(method, path, access, handler, refusal)
        self.routes.append(route)
        if "{" in path:
            pattern = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(path))
            self._patterns.append((re.compile(pattern), route))
        else:
            self._fixed[method, path] = route

    def match(self, request: Request, method: str) -> Route | None:
        path = request.scope.path
        if route := self._fixed.get((method, path)):
            return route
        for pattern, route in self._patterns:
            if route.method == method and (found := pattern.fullmatch(path)):
                request.path_params = found.groupdict()
                return route
        return self.match(request, "GET") if method == "HEAD" else None
