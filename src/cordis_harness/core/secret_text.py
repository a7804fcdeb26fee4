"""Tells a secret by its name or by its shape."""

import re

_SURE_WORD = (
    "key|secret|token|passw|passphrase|credential|authorization|bearer|cookie|webhook"
    "|(?<!by)(?<!com)pass(?![a-z])|(?<![a-z])(?:pwd|pat|dsn|pw)(?![a-z])|auth$"
)
# These also name harmless things that programs need, such as SSH_AUTH_SOCK.
_ANY_WORD = f"{_SURE_WORD}|pass|pwd|auth|session|signature|(?<![a-z])sig(?![a-z])"
_SURE_NAME = re.compile(_SURE_WORD, re.IGNORECASE)
_ANY_NAME = re.compile(_ANY_WORD, re.IGNORECASE)
_SHAPE = re.compile(
    rf"""(?:{_ANY_WORD})[\w-]{{0,40}}["']?\s*[:=]\s*(?!(?:bearer|basic|token)\s*$|//)\S"""
    r"|\bbearer\s+\S"
    r"|:(?://)?[^/\s@]{1,300}@"  # a user or a password before a host
    r"|\b(?:sk|pk|rk|xox[a-z]|gh[pousr]|glpat|hf|tvly)[-_][\w-]{8}",
    re.IGNORECASE,
)


def names_a_secret(name: str) -> bool:
    """For where a false alarm takes a variable from a program."""
    return bool(_SURE_NAME.search(name))


def may_name_a_secret(name: str) -> bool:
    """For where a false alarm only moves a value out of a file."""
    return bool(_ANY_NAME.search(name))


def shows_a_secret(text: str) -> bool:
    """As in `token=...`, `Bearer ...`, `user:password@host`, or a key with a well-known prefix."""
    return bool(_SHAPE.search(text))
