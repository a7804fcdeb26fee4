"""Where an operation's path starts. The origin is always the one that the operator named."""

from collections.abc import Collection
from urllib.parse import urljoin, urlsplit

from cordis_harness.backends.offer import UnusableError
from cordis_harness.backends.openapi.document import Document
from cordis_harness.backends.openapi.paths import is_plain
from cordis_harness.config.plugin import is_http_url
from cordis_protocol.findings import ConfigError

Origin = tuple[str, str | None, int]


class Servers:
    """`url` is the endpoint, or else the document's origin; `found_at` is the base of relative
    `servers`, and `origins` are those of all the plugin's endpoints. Raises ConfigError."""

    def __init__(
        self,
        document: Document,
        url: str,
        found_at: str,
        origins: Collection[Origin],
        *,
        has_endpoint: bool,
    ) -> None:
        self._found_at, self._origins, self._has_endpoint = found_at, origins, has_endpoint
        parts = urlsplit(url)
        self.fixed_query = parts.query
        self._origin = f"{parts.scheme}://{parts.netloc}"
        self._usual = self._absolute(document.servers)
        self._usual_path = self._path_of(self._usual)
        is_here = any(map(self._is_here, self._usual))
        if not (is_here or has_endpoint):
            raise ConfigError(
                "its document's `servers` are on another host; to call that, set `endpoint` to it"
            )
        # Swagger gives the path apart from the host, so it holds wherever the service runs.
        implied = self._usual_path if is_here or document.is_swagger else ""
        self._path = (parts.path or implied).rstrip("/")

    def base_url(self, own_servers: list[str]) -> str:
        """Where an operation's own server has another path, that replaces the document's."""
        path, own = self._path, self._absolute(own_servers)
        if own and not (self._has_endpoint or any(map(self._is_here, own))):
            raise UnusableError("its own `servers` are on another host, and `endpoint` is not set")
        if own and set(own).isdisjoint(self._usual) and path.endswith(self._usual_path):
            if not is_plain(self._path_of(own)):
                raise UnusableError("its own server's path is not a plain path")
            path = path.removesuffix(self._usual_path)
            path = path.removesuffix(self._path_of(own)) + self._path_of(own)
        return self._origin + path

    def other_host(self, own_servers: list[str]) -> str | None:
        """The host that the document gives an operation, if that is not where the rest go."""
        hosts = [urlsplit(url).hostname for url in self._absolute(own_servers)]
        if not hosts:
            return None
        usual = {urlsplit(url).hostname for url in (self._origin, *self._usual)}
        return hosts[0] if usual.isdisjoint(hosts) else None

    def _absolute(self, servers: list[str]) -> list[str]:
        urls = []
        for server in servers:
            try:
                urls.append(urljoin(self._found_at, server))
            except ValueError:
                continue
        return list(filter(is_http_url, urls))

    def _is_here(self, url: str) -> bool:
        return origin_of(url) in self._origins

    def _path_of(self, urls: list[str]) -> str:
        chosen = next(filter(self._is_here, urls), urls[0] if urls else "")
        return urlsplit(chosen).path.rstrip("/")


def origin_of(url: str) -> Origin:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
