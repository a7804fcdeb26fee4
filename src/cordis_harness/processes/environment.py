"""Which variables a child process gets."""

from collections.abc import Collection, Mapping

from cordis_harness.core.secrets import names_a_secret

_ALWAYS_KEPT = {"PATH", "HOME", "USER", "LANG", "TMPDIR", "TZ", "PWD", "PYTHONPATH"}


def inheritable(environ: Mapping[str, str], in_config: Collection[str]) -> dict[str, str]:
    """All variables but the gateway's own, those that the config expands, and secrets."""
    return {
        name: value
        for name, value in environ.items()
        if name in _ALWAYS_KEPT
        or not (name in in_config or name.upper().startswith("CORDIS_") or names_a_secret(name))
    }
