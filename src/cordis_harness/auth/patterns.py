"""Finds the mistakes in `allow` and `deny` patterns."""

import re
from collections.abc import Iterator

from cordis_harness.catalog.index import Index
from cordis_harness.config.governance import AuthSettings
from cordis_harness.config.harness import ConfigFile
from cordis_harness.core.principal import Patterns
from cordis_protocol.findings import Finding, Place
from cordis_protocol.names import did_you_mean, shorten
from cordis_protocol.pacing import paced

_NEGATION = re.compile(r"^\s*([-!^~！]|not[\s:(])|[/,]\s*[!^！]|\(\?!|\[\^", re.IGNORECASE)
_NEVER_A_NAME = re.compile(r"^$|\s|^/|/$|^[^/]*[,，]")


def review_patterns(config: ConfigFile, index: Index) -> Iterator[Finding]:
    """`index` holds all that the patterns could name, pipelines too."""
    for place, pattern in _patterns_in(config.settings.auth or AuthSettings()):
        may_appear = config.settings.discovery is not None
        if problem := pattern_problem(pattern, "deny" in place, index, may_appear=may_appear):
            yield config.file.finding(place, problem[0], is_fault=problem[1])


def pattern_problem(
    pattern: str, is_deny: bool, index: Index, *, may_appear: bool = False
) -> tuple[str, bool] | None:
    """What is wrong with it, and whether that is a fault."""
    shown = repr(shorten(pattern))
    if _NEGATION.search(pattern):
        advice = "narrow it instead" if is_deny else "list what is refused under `deny`"
        return f"{shown} looks like a negation, which a pattern cannot be; {advice}", True
    if _NEVER_A_NAME.search(pattern):
        return f"{shown} can match nothing; write a list like [plugin, plugin/method]", is_deny
    if not _may_match(pattern, index):
        yet = " yet" if may_appear else ""
        return f"{shown} matches no plugin, method or pipeline{yet}{_hint(pattern, index)}", False
    return None


def _patterns_in(auth: AuthSettings) -> Iterator[tuple[Place, str]]:
    holders: list[tuple[Place, object]] = [(("keys", n), key) for n, key in enumerate(auth.keys)]
    for n, issuer in enumerate(auth.oidc):
        holders.append((("oidc", n), issuer))
        holders += [(("oidc", n, "grants", m), grant) for m, grant in enumerate(issuer.grants)]
    for place, holder in holders:
        for field in ("allow", "deny"):
            for n, pattern in enumerate(getattr(holder, field) or ()):
                yield ("auth", *place, field, n), pattern


def _may_match(pattern: str, index: Index) -> bool:
    whole, plugins = Patterns([pattern]), Patterns([pattern.partition("/")[0]])
    named = (own for plugin, own in index.groups.items() if plugins.match(plugin))
    return pattern == "*" or any(
        t.kind == "unknown" or whole.match(t.plugin, t.method.name)
        for own in named
        for t in paced((*own.targets, *own.features))
    )


def _hint(pattern: str, index: Index) -> str:
    for meant in (pattern.replace("__", "/", 1), pattern.replace(".", "/", 1), f"*/{pattern}"):
        patterns = Patterns([meant])
        if any(patterns.match(t.plugin, t.method.name) for t in index.targets):
            return f"; did you mean {meant!r}?"
    return did_you_mean(pattern, {t.id if "/" in pattern else t.plugin for t in index.targets})
