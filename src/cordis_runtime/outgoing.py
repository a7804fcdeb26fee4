"""How an outgoing request says who sends it."""

from base64 import b64encode
from urllib.parse import unquote_to_bytes, urlsplit

from cordis_protocol import __version__

USER_AGENT = {"user-agent": f"cordis/{__version__}"}


def split_login(url: str) -> tuple[str, dict[str, str]]:
    """The URL without its `user:password@`, and the header that sends those as Basic."""
    parts = urlsplit(url)
    login, at, address = parts.netloc.rpartition("@")
    bare = parts._replace(netloc=address).geturl() if at else url
    if not login:
        return bare, {}
    pair = unquote_to_bytes(login if ":" in login else f"{login}:")
    return bare, {"authorization": f"Basic {b64encode(pair).decode()}"}
