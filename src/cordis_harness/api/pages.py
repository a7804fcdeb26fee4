"""Serves a folder as a web page that can load nothing from elsewhere.

The files hold no data, so they need no key; the page's own requests do.
"""

import functools
from pathlib import Path

from cordis_harness.api.router import Router
from cordis_harness.auth.access import Access
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_runtime.http import Request, Response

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


def add_page(router: Router, name: str, directory: Path, index: str = "index.html") -> None:
    """`/name` is the folder's file `index`, and `/name/FILE` any of its files."""

    async def file(request: Request, caller: Caller) -> Response:
        if response := _files(directory).get(request.path_params.get("file", index)):
            return response
        raise Failure("not_found", "There is no such path")

    async def to_the_page(request: Request, caller: Caller) -> Response:
        # Relative, as a page's own links are, so that it works under a proxy's prefix.
        return Response(308, b"", [("location", f"../{name}")])

    router.add("GET", f"/{name}", Access.OPEN, file)
    router.add("GET", f"/{name}/", Access.OPEN, to_the_page)
    router.add("GET", f"/{name}/{{file}}", Access.OPEN, file)


@functools.cache
def _files(directory: Path) -> dict[str, Response]:
    return {
        file.name: Response(
            200,
            file.read_bytes(),
            [("content-type", f"{_TYPES[file.suffix]}; charset=utf-8"), *_HEADERS],
        )
        for file in directory.iterdir()
        if file.suffix in _TYPES
    }
