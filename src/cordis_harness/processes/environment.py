"""Which variables a child process gets, and which of their values it must not show."""

import json
import re
from collections.abc import Collection, Mapping, Sequence

from cordis_harness.core.secrets import names_a_secret

_NEVER_SECRET = {"PATH", "HOME", "USER", "LANG", "TMPDIR", "TZ", "PWD", "PYTHONPATH"}
_TRACING_HEADERS = re.compile("OTEL_.*HEADERS", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"://[^/\s:]*:([^/\s@]+)@")
_MIN_SECRET = 6


def inheritable(environ: Mapping[str, str], used_by_config: Collection[str]) -> dict[str, str]:
    """Less the gateway's own, those that the config expands, and those named like a secret."""
    return {
        name: value
        for name, value in environ.items()
        if name in _NEVER_SECRET
        or not (name in used_by_config or name.upper().startswith("CORDIS_") or _is_secret(name))
    }


def secret_values(environ: Mapping[str, str], command: Sequence[str]) -> list[str]:
    """In each form that output may hold them: whole, a line at a time, or within JSON."""
    secrets = [value for name, value in environ.items() if _is_secret(name)]
    secrets += _PASSWORD_IN_URL.findall(" ".join([*environ.values(), *command]))
    forms = {
        form
        for secret in secrets
        for form in (secret, *secret.splitlines(), *_as_in_json(secret))
        if len(form) >= _MIN_SECRET
    }
    return sorted(forms, key=len, reverse=True)  # one may be a part of another


def _is_secret(name: str) -> bool:
    return name not in _NEVER_SECRET and bool(names_a_secret(name) or _TRACING_HEADERS.match(name))


def _as_in_json(text: str) -> list[str]:
    return [json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)]
