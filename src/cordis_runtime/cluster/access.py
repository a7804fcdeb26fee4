"""Where a cluster's servers are, and how to log in to them."""

from pathlib import Path
from urllib.parse import urlsplit

from cordis_protocol.contract import Settings
from cordis_protocol.findings import ConfigError, read_file

SERVICES_PREFIX = "/cordis/services/"  # in etcd; a key goes on with SERVICE/INSTANCE


class ServerAccess(Settings, frozen=True, kw_only=True):
    endpoints: tuple[str, ...] = ()
    """The servers' URLs. After a failure the next one is tried."""
    token: str | None = None
    """A Consul ACL token, or a Kubernetes bearer token."""
    token_file: Path | None = None
    """A file that holds the token. It is read for each request, so it may be rotated."""
    username: str | None = None
    """The etcd or Redis user."""
    password: str | None = None
    """That user's password."""
    ca_cert: Path | None = None
    """The PEM file of the CA that signed the servers' certificates."""
    client_cert: Path | None = None
    """The PEM certificate to show the servers."""
    client_key: Path | None = None
    """The PEM key of `client_cert`."""

    def __post_init__(self) -> None:
        if bool(self.client_cert) != bool(self.client_key):
            raise ValueError("`client_cert` and `client_key` go together")

    def require_urls(self, example: str, *schemes: str) -> None:
        if not self.endpoints or not all(is_url(url, *schemes) for url in self.endpoints):
            raise ValueError(f"`endpoints` takes URLs such as {example}")


def read_pem(path: Path | None) -> bytes | None:
    if path is None:
        return None
    data = read_file(path)
    if b"-----BEGIN" not in data:
        raise ConfigError(f"{path} is not in PEM format")
    return data


def address_of(url: str) -> str:
    """The part of a URL that may be shown."""
    return urlsplit(url).netloc.rpartition("@")[2]


def is_url(url: str, *schemes: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
