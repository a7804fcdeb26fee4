"""Where an OAuth or OpenID Connect issuer publishes its metadata."""

from urllib.parse import urlsplit

OPENID_PATH = "/.well-known/openid-configuration"


def metadata_urls(issuer: str) -> list[str]:
    """In the order in which an MCP client tries them: RFC 8414's first, and OpenID's own last."""
    parts = urlsplit(issuer.rstrip("/"))
    paths = (
        f"/.well-known/oauth-authorization-server{parts.path}",
        OPENID_PATH + parts.path,
        parts.path + OPENID_PATH,
    )
    return [f"{parts.scheme}://{parts.netloc}{path}" for path in dict.fromkeys(paths)]
