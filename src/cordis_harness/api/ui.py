"""`/ui`: the dashboard's page and assets. They are the same for everyone, and hold no data."""

import functools
from pathlib import Path

from cordis_harness.api.router import Router
from cordis_harness.core.caller import Caller
from cordis_harness.core.failure import Failure
from cordis_harness.governance.access import Access
from cordis_protocol.http import Request, Response

_DIRECTORY = Path(__file__).with_name("ui_assets")
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = [
    ("content-security-policy", _POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-cache"),
]


def add_ui(router: Router) -> None:
    router.add("GET", "/ui", Access.OPEN, _asset)
    router.add("GET", "/ui/", Access.OPEN, _to_the_page)
    router.add("GET", "/ui/{name}", Access.OPEN, _asset)


async def _asset(request: Request, caller: Caller) -> Response:
    if response := _assets().get((request.path_params or {}).get("name", "index.html")):
        return response
    raise Failure("not_found", "There is no such path")


async def _to_the_page(request: Request, caller: Caller) -> Response:
    # Relative, as are all of the page's links, so that it works under a proxy's prefix.
    return Response(308, b"", [("location", "../ui")])


@functools.cache
def _assets() -> dict[str, Response]:
    return {
        file.name: Response(
            200,
            file.read_bytes(),
            [("content-type", f"{_TYPES[file.suffix]}; charset=utf-8"), *_HEADERS],
        )
        for file in _DIRECTORY.iterdir()
        if file.suffix in _TYPES
    }
