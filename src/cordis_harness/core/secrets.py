"""Recognises secrets by name or by shape, and finds them in settings."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote, urlsplit

_SURE_WORD = (
    "key|secret|token|passw|passphrase|credential|authorization|bearer|cookie|webhook"
    "|(?<!by)(?<!com)pass(?![a-z])|(?<![a-z])(?:pwd|pat|dsn|pw)(?![a-z])|auth$"
)
# These also name harmless things that programs need, such as SSH_AUTH_SOCK.
_ANY_WORD = f"{_SURE_WORD}|pass|pwd|auth|session|signature|(?<![a-z])sig(?![a-z])"
_SURE_NAME = re.compile(f"{_SURE_WORD}|^OTEL_.*HEADERS", re.IGNORECASE)
_ANY_NAME = re.compile(_ANY_WORD, re.IGNORECASE)
_SHAPE = re.compile(
    rf"""(?:{_ANY_WORD})[\w-]{{0,40}}["']?\s*[:=]\s*(?!(?:bearer|basic|token)\s*$|//)\S"""
    r"|\bbearer\s+\S"
    r"|:(?://)?[^/\s@]{1,300}@"  # a user or a password before a host
    r"|\b(?:sk|pk|rk|xox[a-z]|gh[pousr]|glpat|hf|tvly)[-_][\w-]{8}",
    re.IGNORECASE,
)
_PASSWORD_IN_URL = re.compile(r"://[^/\s:]*:([^/\s@]+)@")


def names_a_secret(name: str) -> bool:
    """For where a false alarm takes a variable from a program."""
    return bool(_SURE_NAME.search(name))


def may_name_a_secret(name: str) -> bool:
    """For where a false alarm only moves a value out of a file."""
    return bool(_ANY_NAME.search(name))


def shows_a_secret(text: str) -> bool:
    """As in `token=...`, `Bearer ...`, `user:password@host`, or a key with a well-known prefix."""
    return bool(_SHAPE.search(text))


def secrets_of_process(environ: Mapping[str, str], command: Iterable[str]) -> list[str]:
    """The values of variables named like a secret, and the passwords in URLs."""
    named = [value for name, value in environ.items() if name != "PWD" and names_a_secret(name)]
    return named + _PASSWORD_IN_URL.findall(" ".join([*environ.values(), *command]))


def secrets_of_requests(headers: Mapping[str, str], urls: Iterable[str]) -> list[str]:
    """The values of headers, less a scheme such as `Bearer`, and URLs' passwords and queries."""
    values = list(headers.values())
    for url in map(urlsplit, urls):
        secret = url.password or url.username or ""  # a lone name is a token
        for written in (secret, *(pair.partition("=")[2] for pair in url.query.split("&"))):
            # A service may quote it decoded, or encode it anew in a link.
            values += [written, unquote(written), quote(unquote(written), safe="")]
    return [value.rpartition(" ")[2] for value in values]
